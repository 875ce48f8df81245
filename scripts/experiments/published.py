"""The figures printed in the paper's Tables 1 and 2. Its own method is called "flow" here."""

_TABLE_1 = ("auc", "accuracy", "local_accuracy", "dice")
_COLUMNS = {"VESSEL12": ("accuracy", "specificity", "sensitivity", "auc"), "TubeTK": ("accuracy", "auc", "dice")}
_PRINTED: dict[str, dict[str, tuple[float, ...]]] = {
    "DRIVE": {
        "hessian": (0.55, 52.90, 60.31, 0.25),
        "frangi": (0.93, 94.27, 72.02, 0.67),
        "sato": (0.94, 93.67, 71.90, 0.66),
        "meijering": (0.94, 93.83, 72.70, 0.67),
        "flow": (0.96, 95.69, 75.83, 0.74),
    },
    "STARE": {
        "hessian": (0.53, 46.84, 59.24, 0.21),
        "frangi": (0.93, 91.16, 67.12, 0.59),
        "sato": (0.94, 91.03, 66.52, 0.58),
        "meijering": (0.94, 90.29, 68.11, 0.58),
        "flow": (0.96, 95.29, 69.44, 0.68),
    },
    "HRF": {
        "hessian": (0.37, 33.70, 55.35, 0.17),
        "frangi": (0.93, 93.90, 70.59, 0.63),
        "sato": (0.94, 93.73, 70.25, 0.62),
        "meijering": (0.92, 91.11, 72.73, 0.58),
        "flow": (0.95, 94.96, 72.78, 0.68),
    },
    "RITE": {
        "hessian": (0.51, 49.77, 60.21, 0.23),
        "frangi": (0.94, 94.26, 73.10, 0.68),
        "sato": (0.95, 94.01, 72.86, 0.67),
        "meijering": (0.95, 94.77, 77.32, 0.71),
        "flow": (0.97, 96.07, 77.05, 0.75),
    },
    "VESSEL12": {
        "sato": (79.1, 0.81, 0.74, 0.88),
        "meijering": (90.16, 0.89, 0.92, 0.96),
        "frangi": (96.88, 0.97, 0.96, 0.97),
        "flow": (95.49, 0.92, 0.99, 0.99),
    },
    "TubeTK": {
        "sato": (91.17, 0.74, 0.15),
        "meijering": (97.25, 0.83, 0.34),
        "frangi": (98.79, 0.90, 0.42),
        "flow": (99.05, 0.95, 0.59),
    },
}


def published(name: str, method: str) -> dict[str, float]:
    """From 0 to 1, though the paper gives accuracies in per cent. Empty where it has no such row."""
    figures = zip(_COLUMNS.get(name, _TABLE_1), _PRINTED.get(name, {}).get(method, ()))
    return {metric: value / 100 if "accuracy" in metric else value for metric, value in figures}
