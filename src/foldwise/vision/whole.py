"""A saved model as one differentiable torch module, for its export and its saliency maps."""

from collections.abc import Sequence

from torch import Tensor, nn

from foldwise.vision.model import Model
from foldwise.vision.network import Network


class Whole(nn.Module):
    def __init__(self, model: Model, networks: Sequence[Network]) -> None:
        super().__init__()
        self.networks, self.heads, self.card = nn.ModuleList(networks), model.heads, model.card
        self.target, self.rule = model.card.target, model.card.rule

    def raw(self, features: Sequence[Tensor], variables: Tensor | None) -> Tensor:
        """As `Model.raw`, from each network's features (cases, pictures, features)."""
        parts = []
        for member, head in zip(self.card.members, self.heads, strict=True):
            own = None if member.network is None else features[member.network]
            parts.append(member.share * self.target.link(head(own, variables)))
        return sum(parts[1:], parts[0])

    def forward(self, *inputs: Tensor) -> Tensor:
        """From uint8 pixels (n, size, size, 3), clinical variables or both, to calibrated predictions."""
        variables = inputs[-1] if self.card.inputs.variables else None
        features = (network(inputs[0].permute(0, 3, 1, 2)) for network in self.networks)
        cases = [own[None] if self.card.inputs.several else own[:, None] for own in features]
        return self.rule.calibrated(self.raw(cases, variables))
