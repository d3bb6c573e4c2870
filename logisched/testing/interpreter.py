"""The cluster's Python: the host's own where it can run there, else a like one built inside."""

import os
import site
import sys
from importlib import metadata
from pathlib import Path

from logisched.testing.sharing import is_shareable

BUILT_PREFIX = Path("/usr/lib/minicluster")


def host_python_fits() -> bool:
    """Whether this interpreter can be mounted. A system's own would hide the image's /usr."""
    return sys.platform == "linux" and is_shareable(Path(sys.base_prefix))


def build_context(dockerfile: str) -> dict[str, str]:
    """The files from which to build an environment that has this one's packages."""
    folders = [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]
    folders = [folder for folder in folders if is_shareable(Path(folder))]
    pins, scripts = [], {}
    for package in metadata.distributions(path=folders):
        if package.name == "pip":
            continue
        is_pure = "-none-any" in (package.read_text("WHEEL") or "-none-any")
        if not is_pure and package.read_text("direct_url.json") is None:
            pins.append(f"{package.name}=={package.version.partition('+')[0]}\n")
            continue
        for script in package.entry_points.select(group="console_scripts"):
            scripts[f"scripts/{script.name}"] = (
                f"#!{BUILT_PREFIX}/bin/python\nimport pkgutil, sys\n"
                f"sys.exit(pkgutil.resolve_name('{script.module}:{script.attr}')())\n"
            )
    authorities = os.environ.get("PIP_CERT")
    return {
        "Dockerfile": dockerfile,
        "requirements.txt": "".join(sorted(pins)),
        "authorities.pem": Path(authorities).read_text() if authorities else "",
        "host.pth": "".join(f"import site; site.addsitedir({folder!r})\n" for folder in folders),
        **dict(sorted(scripts.items())),
    }
