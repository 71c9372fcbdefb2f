"""A default fit of many float32 rows of 8 columns from disk, with the memory that it allocates."""

import argparse

from benchmarks.large_data import default_fit_from_disk

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--folder", help="where to write the rows, at 32 bytes each, for a while")
    arguments = parser.parse_args()
    for name, value in default_fit_from_disk(arguments.rows, arguments.folder).items():
        print(f"{value:10.4g}  {name}")
