"""Notices when the SDK's own distribution has been installed over the server's files."""

from importlib.metadata import PackageNotFoundError, files

from sonolock.core.errors import PreconditionError


def check_installation() -> None:
    """Refuse to serve with a mixture of two builds.

    Both distributions hold `sonolock.core`, `wire`, `v1` and `client`, and pip lets either
    overwrite the other without a word. That is harmless only if they have the same source.
    """
    try:
        sdk = _hashes("sonolock-client")
    except PackageNotFoundError:
        return
    if not sdk.items() <= _hashes("sonolock").items():
        raise PreconditionError(
            "sonolock and sonolock-client share files, and are installed here from different "
            "sources. Uninstall both, then install sonolock alone, which includes the SDK"
        )


def _hashes(distribution: str) -> dict[str, str]:
    """Return the hash of each module as the distribution installed it."""
    modules = (file for file in files(distribution) or () if file.suffix == ".py")
    return {str(file): file.hash.value for file in modules if file.hash}
