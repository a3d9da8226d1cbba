"""What a file's name or first bytes say it is."""

PICTURE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff"),
    *(".bmp", ".webp", ".gif", ".jp2", ".pgm", ".ppm"),
)
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
NIFTI_SUFFIXES = (".nii", ".nii.gz")
VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mpg", ".mpeg")
_UNSUPPORTED = (".heic", ".heif", ".avif", ".svs", ".ndpi")
"""These count as images, so that they are refused by name and not passed over."""
IMAGE_SUFFIXES = (*PICTURE_SUFFIXES, *DICOM_SUFFIXES, *NIFTI_SUFFIXES, *VIDEO_SUFFIXES, *_UNSUPPORTED)


def is_dicom(head: bytes) -> bool:
    return head[128:132] == b"DICM"
