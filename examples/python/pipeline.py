"""A data pipeline: it lists a folder's files, counts the words of each side by side, and publishes a report.

python pipeline.py FOLDER REPORT.json                      # all in one, with a local store
python -m leasehold worker pipeline:app --processes 4      # or as a worker for a server
"""

import json
import re
import sys
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

import leasehold

app = leasehold.App()


@dataclass
class Tally:
    words: int
    # Results are for small values, so this has only a file's commonest words.
    commonest: dict[str, int]


@app.task
def list_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.suffix in (".txt", ".md"))


@app.task(retries=2, timeout="10m")
def count(file: Path) -> Tally:
    words = Counter(re.findall(r"\w+", file.read_text("utf-8").lower()))
    print(f"{file.name} has {words.total()} words")
    return Tally(words.total(), dict(words.most_common(100)))


@app.task
def merge(tallies: list[Tally]) -> Tally:
    commonest: Counter[str] = Counter()
    for tally in tallies:
        commonest.update(tally.commonest)
    return Tally(sum(tally.words for tally in tallies), dict(commonest.most_common(10)))


@app.task
def publish(total: Tally, report: Path) -> None:
    draft = report.with_suffix(".draft")
    draft.write_text(json.dumps(asdict(total)))
    draft.replace(report)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    job = leasehold.Job("word-count", deadline="1h")
    files = job.task("list", list_files, Path(sys.argv[1]).resolve())
    tallies = job.each("count", count, files)
    total = job.task("merge", merge, tallies)
    job.commit(publish, total, Path(sys.argv[2]).resolve())
    print(app.sync_client.submit_job(job).result(total).words, "words")
