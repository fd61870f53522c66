"""The commands that copy stored records: `publish`, `export` and `import`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument

from ctbench.cli.common import StoreOption, print_messages

if TYPE_CHECKING:
    from ctbench.contracts import Record
    from ctbench.store import Store


def publish_records(
    directory: Annotated[Path, Argument(description="The directory that holds results/.")] = Path("leaderboard"),
    store: StoreOption = None,
) -> None:
    """Merge the store into a directory's results/, and rebuild its Markdown pages and figures."""
    from ctbench.contracts import UsageError
    from ctbench.contracts.files import remove_stale_partial_files, write_files
    from ctbench.leaderboard.published import label_as_published, merge_result_files
    from ctbench.leaderboard.ranking import build_boards
    from ctbench.leaderboard.site.markdown import (
        FRONT_PAGE_HEADING,
        FRONT_PAGE_PATH,
        build_markdown_files,
        find_published_files,
    )
    from ctbench.store.exchange import read_records, write_records

    results_directory, front_page = directory / "results", directory / FRONT_PAGE_PATH
    if front_page.exists() and not front_page.read_bytes().startswith(FRONT_PAGE_HEADING.encode()):
        raise UsageError(f"{front_page} is not a leaderboard page, and would be overwritten. Choose another directory.")
    new_records = read_current_records(store)
    if private := next((record for record in new_records if record.is_private), None):
        raise UsageError(f"The store holds rows' scores from your table {private.dataset}. Publish from another store.")
    old_records = read_records(results_directory) if results_directory.is_dir() else []
    old_files, new_files = merge_result_files(old_records, []), merge_result_files(old_records, new_records)
    pages = build_markdown_files(
        build_boards(label_as_published(record for records in new_files.values() for record in records))
    )
    remove_stale_partial_files(directory, recursive=True)
    for name, records in new_files.items():
        if records != old_files.get(name) or not (results_directory / name).exists():
            write_records(records, results_directory / name)
    for name in old_files.keys() - new_files.keys():
        (results_directory / name).unlink(missing_ok=True)
    stale_pages = find_published_files(directory) - pages.keys()
    write_files(directory, pages)
    for name in stale_pages:
        (directory / name).unlink(missing_ok=True)
    print_messages(f"Published {sum(map(len, new_files.values())):,} records in {directory}.")


def export_records(
    path: Annotated[Path, Argument(description="The JSON Lines file to write.")], store: StoreOption = None
) -> None:
    """Write every stored record to a file."""
    from ctbench.store.exchange import write_records

    with _open_existing_store(store) as source:
        records = source.read_all_records()
    write_records(records, path)
    print_messages(f"Exported {len(records):,} records to {path}.")


def import_records(
    paths: Annotated[list[Path], Argument(description="Exported files, or directories of them.")],
    store: StoreOption = None,
) -> None:
    """Add exported records to the store. Nothing is added if any line is invalid."""
    from ctbench.store import Store, resolve_store_path
    from ctbench.store.exchange import read_records

    records = [record for path in paths for record in read_records(path)]
    with Store(resolve_store_path(store), write=True) as target:
        added_count = target.add_records(records, replace=False)
    print_messages(f"Imported {added_count:,} records; {len(records) - added_count:,} were already there.")


def read_current_records(store: Path | None) -> list[Record]:
    """Return the current records of the database `store`, or of the default one. Raise `UsageError` if it is absent."""
    with _open_existing_store(store) as source:
        return source.read_current_records()


def _open_existing_store(store: Path | None) -> Store:
    from ctbench.contracts import UsageError
    from ctbench.store import Store, resolve_store_path

    if not (path := resolve_store_path(store)).exists():
        raise UsageError(f"There is no store at {path}. `ctbench run` creates one, and --store names another.")
    return Store(path)
