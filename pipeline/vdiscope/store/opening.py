"""Finds a data folder's store."""

from functools import lru_cache

from vdiscope.config.folder import DataFolder
from vdiscope.errors import VdiscopeError
from vdiscope.store.disk import Disk
from vdiscope.store.storage import Storage


def storage_of(folder: DataFolder) -> Storage:
    return _bucket(folder, folder.store_url) if folder.store_url else Disk(folder)


@lru_cache
def _bucket(folder: DataFolder, url: str) -> Storage:
    """One for each process, so that all its tables know whose turn it is."""
    if any(folder.tables.glob("*/_delta_log")):
        raise VdiscopeError(
            f"{folder.config_file} names the store {url}, but {folder.tables} holds tables, which would go "
            f"unseen. Copy that folder to {url}/tables and then remove it, or take out `store`."
        )
    try:
        from vdiscope.store.s3.bucket import Bucket
    except ModuleNotFoundError as error:
        raise VdiscopeError(
            f"A store on S3 needs {error.name}. Install vdiscope with its `s3` extra."
        ) from None
    return Bucket(folder.create(), url)
