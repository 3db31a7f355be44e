"""Runs the labeller's work units on a Dask cluster."""

import logging
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

from ..errors import InputError

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 10.0  # for the connection to the scheduler


@contextmanager
def connect_cluster(address: str) -> Iterator[Executor | None]:
    """Yield an executor for the scheduler at `address`, or None if `address` is empty.

    Dask is imported only if an address is given.
    """
    if not address:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ModuleNotFoundError as error:
        raise InputError("A scheduler needs Dask. Run `pip install distributed`.") from error

    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {error}. Start `dask scheduler`, and give "
            "the address that it prints."
        ) from error
    with client:
        worker_count = len(client.nthreads())
        log.info(
            "%s has %d workers%s",
            address,
            worker_count,
            "" if worker_count else "; waiting for one",
        )
        try:
            yield client.get_executor(pure=False)  # tasks write files: never deduplicate them
        except KilledWorker as error:
            raise InputError(
                f"The Dask task {error.task} terminated each worker that ran it, probably for lack "
                "of memory. Increase --memory-limit, and run the same command to resume."
            ) from error
        except CancelledError as error:
            raise InputError(
                f"The scheduler at {address} disconnected. Restart it, and run the command again."
            ) from error
