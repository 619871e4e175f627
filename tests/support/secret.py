import itertools
import shutil


class Secret:
    """A folder that changes as the kubelet changes a mounted Secret."""

    def __init__(self, folder):
        self.folder = folder
        self._versions = itertools.count()
        folder.mkdir()

    def write(self, **values):
        data = self.folder / "..data"
        old, new = data.resolve(), self.folder / f"..version{next(self._versions)}"
        new.mkdir()
        for name, value in values.items():
            (new / name).write_text(value)
        (self.folder / "..data_tmp").symlink_to(new.name)
        (self.folder / "..data_tmp").replace(data)
        for link in self.folder.glob("[!.]*"):
            link.unlink()
        for name in values:
            (self.folder / name).symlink_to(f"..data/{name}")
        if old != data:
            shutil.rmtree(old)
