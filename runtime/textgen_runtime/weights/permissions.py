"""Makes stored files readable by the engine, which may run as another user, whatever the umask is here."""

import errno
from pathlib import Path

# SMB and many FUSE volumes fix every mode when they are mounted, and refuse a change in one of these ways.
_REFUSALS = {errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}


def make_readable(path: Path) -> None:
    mode, needed = path.stat().st_mode, 0o755 if path.is_dir() else 0o644
    if mode & needed != needed:
        try:
            path.chmod(mode | needed)
        except OSError as error:
            if error.errno not in _REFUSALS:
                raise
