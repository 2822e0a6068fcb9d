"""`model.yaml`, the overlay beside a weights file that says which network it fits."""

from pathlib import Path
from typing import Any

import yaml

from atriumseg.network import AtriumNet, SliceNet, TwoPass, UNet2D, UNet3D
from atriumseg.support.errors import UsageError, get_last_line
from atriumseg.support.paths import get_installed_weights, parse_path

TARGETS = {
    f"atriumseg.network.{network_class.__name__}": network_class
    for network_class in (AtriumNet, UNet2D, UNet3D)
}
MAX_SETTING = 1024


def build_overlay(network: TwoPass, crop_centre: str) -> dict[str, Any]:
    """Return the config ids that rebuild `network`, as plain values."""
    passes = {"segmenter": network.segmenter, "locator": network.locator}
    targets: dict[type, str] = {network_class: target for target, network_class in TARGETS.items()}
    overlay = {
        key: net and {"_target_": targets[type(net)], **net.settings} for key, net in passes.items()
    }
    return overlay | {"crop_centre": crop_centre}


def resolve_weights_path(weights: Any, bundle_root: str = ".") -> Path:
    """Return the file for `weights`: a file, a run's directory, or None for the installed one."""
    path = get_installed_weights(bundle_root) if weights is None else parse_path("weights", weights)
    return path / "model.pt" if path.is_dir() else path


def read_overlay(weights: Path) -> dict[str, Any]:
    """Return the overlay beside `weights` as data. MONAI's parser would execute code in it."""
    path = weights.with_suffix(".yaml")
    if not path.is_file():
        return {}
    try:
        overlay = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise UsageError(f"{path}: is not plain YAML ({' '.join(str(error).split())})") from error
    if not isinstance(overlay, dict) or set(overlay) != {"segmenter", "locator", "crop_centre"}:
        raise UsageError(f"{path}: must set segmenter, locator and crop_centre, and nothing else")
    return overlay


def check_crop_centre(centre: Any) -> str:
    if centre not in ("body", "image"):
        raise UsageError(f"crop_centre must be body or image, not '{centre}'")
    return str(centre)


def get_crop_centre(weights: Any, default: str) -> Any:
    """Return the `crop_centre` that `weights` were trained with, or `default`."""
    overlay = {} if weights is None else read_overlay(resolve_weights_path(weights))
    return overlay.get("crop_centre", default)


def check_settings(settings: dict[str, Any]) -> None:
    """Raise ValueError unless a network's `settings` are booleans or small positive integers."""
    for name, value in settings.items():
        numbers = value if isinstance(value, list) and len(value) <= 8 else [value]
        minimum = 0 if isinstance(value, bool) else 1
        if not all(isinstance(n, int) and minimum <= n <= MAX_SETTING for n in numbers):
            raise ValueError(f"{name} must be true, false or whole numbers up to {MAX_SETTING}")


def build_pass(settings: Any) -> SliceNet:
    settings = dict(settings)
    network_class = TARGETS.get(settings.pop("_target_")) if "_target_" in settings else AtriumNet
    if network_class is None:
        raise ValueError(f"_target_ must be one of {', '.join(TARGETS)}")
    check_settings(settings)
    return network_class(**settings)


def build_network(overlay: dict[str, Any], source: Path) -> TwoPass:
    try:
        locator = overlay["locator"] and build_pass(overlay["locator"])
        return TwoPass(build_pass(overlay["segmenter"]), locator or None)
    except (TypeError, ValueError, LookupError) as error:
        raise UsageError(f"{source}: {get_last_line(error)}") from error


def build_installed_pass(name: str, **changes: Any) -> SliceNet | None:
    """Return the installed `segmenter` or `locator`, untrained. `changes` override its settings."""
    settings = read_overlay(get_installed_weights())[name]
    return build_pass(settings | changes) if settings else None


def build_installed_network() -> TwoPass:
    """Return the installed weights' network, untrained."""
    return build_network(read_overlay(get_installed_weights()), get_installed_weights())
