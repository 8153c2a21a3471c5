"""Progress bars."""

from tqdm.auto import tqdm


def create_progress_bar(task: str, total: int, unit: str, show: bool) -> tqdm:
    """Returns a progress bar on standard error, which appears only after two seconds."""
    return tqdm(desc=task, total=total, unit=unit, disable=not show, delay=2, mininterval=1)
