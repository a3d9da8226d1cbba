"""How a model is learned. A method is one module, and one entry here."""

from foldwise.methods.adapt import Adapting
from foldwise.methods.covariates import Covariates
from foldwise.methods.finetune import FineTuning
from foldwise.methods.method import Method
from foldwise.methods.probe import Probing

METHODS: dict[str, Method] = {method.name: method for method in (Probing(), FineTuning(), Adapting(), Covariates())}
