"""At a random line, each type of corruption raises InputError, and each valid variant is read."""

import random

import pytest
from hypothesis import given, settings

import irspark
from irspark.config.options import Settings
from irspark.datasets.validation import validate_rows
from irspark.sources.snapshot import guard_source_read
from tests.support import read_run, seeds

# The header, the separator and the line template of each format.
FORMATS = {
    "trec": ("", " ", "{} Q0 {} 0 {} tag"),
    "tabbed trec": ("", "\t", "{}\tQ0\t{}\t0\t{}\ttag"),
    "three columns": ("", " ", "{} {} {}"),
    "csv": ("query_id,doc_id,score\n", ",", "{},{},{}"),
    "tsv": ("score\tqid\tdocno\n", "\t", "{2}\t{0}\t{1}"),
    "jsonl": ("", ", ", '{{"query_id": "{}", "doc_id": "{}", "score": {}}}'),
}
# Far more rows than the sample from which the dialect is detected.
ROWS = [(f"query{i // 4}", f"document-{i:030}", i + 0.125) for i in range(6000)]


def build_line_variants(format_name, row, rng):
    """Return the valid lines and the corrupt lines for `row`, each by variant name."""
    _, separator, template = FORMATS[format_name]
    query, doc, score = row
    line = template.format(*row)
    fields = line.split(separator)
    missing_index = rng.randrange(len(fields))
    valid_lines = {
        "a space after the separator": line.replace(separator, separator + " "),
        "a tab after the separator": line.replace(separator, separator + "\t")
        if format_name != "tsv"
        else line,
        "blank lines and CRLF": f"\n \n{line}\r",
        "a comment": f"# this is a short remark\n{line} ",
        "a byte-order mark": f"\ufeff{line}",
        "quoted ids": line
        if format_name == "jsonl"
        else template.format(f'"{query}"', f'"{doc}"', score),
        "an exponent": template.format(query, doc, f"{score * 1000:.0f}e-3"),
    }
    invalid_number = rng.choice(["", "1.2.3", "NaN", "0x1p3", "2f", "--1", "1e"])
    id_list = f'["{doc}"]'
    corrupt_lines = {
        "a missing field": separator.join(fields[:missing_index] + fields[missing_index + 1 :]),
        "truncated": separator.join(fields[: rng.randrange(1, len(fields))]),
        "an invalid number": template.format(query, doc, invalid_number),
        "a missing line break": line + template.format("other", "other", 1.5),
        "NUL bytes": line[:-2] + "\0" * 4096 + line[-2:],
        "NUL bytes in a comment": "# remark" + "\0" * 4096 + line,
        "Latin-1": template.format(query, "caf\udce9", score),
    }
    if format_name == "jsonl":
        for name, value in (
            ("a list", id_list),
            ("an object", "{}"),
            ("a float", "7.5"),
            ("NaN", "NaN"),
            ("true", "true"),
        ):
            corrupt_lines[f"the id is {name}"] = line.replace(f'"{doc}"', value)
        corrupt_lines["a duplicate key"] = line.replace("}", ', "score": 0}')
        corrupt_lines["a second score key"] = line.replace("}", ', "similarity": 0}')
    elif "trec" not in format_name:
        corrupt_lines["the id is a list"] = template.format(query, id_list, score)
    if separator == " ":
        corrupt_lines["a space in the id"] = template.format(query, "chapter 7", score)
    return valid_lines, corrupt_lines


VARIANTS = [
    (format_name, variant)
    for format_name in FORMATS
    for lines_by_variant in build_line_variants(format_name, ROWS[0], random.Random())
    for variant in lines_by_variant
]


@pytest.mark.parametrize(("format_name", "variant"), VARIANTS)
@settings(max_examples=1)
@given(seed=seeds)
@pytest.mark.sampled(24)
def test_valid_line_is_read_and_corrupt_line_raises_at_any_index(
    engine, tmp_path_factory, format_name, variant, seed
):
    rng = random.Random(f"{seed} {format_name} {variant}")
    path = tmp_path_factory.mktemp("damaged") / "run"
    for index in (rng.randrange(1, 20), rng.randrange(2500, len(ROWS))):
        valid_lines, corrupt_lines = build_line_variants(format_name, ROWS[index], rng)
        lines = [FORMATS[format_name][2].format(*row) for row in ROWS]
        lines[index] = (valid_lines | corrupt_lines)[variant]
        path.write_bytes(
            (FORMATS[format_name][0] + "\n".join(lines)).encode(errors="surrogateescape")
        )
        if variant in valid_lines:
            assert read_validated_rows(engine, path) == sorted(ROWS), (index, lines[index])
        else:
            with pytest.raises(irspark.InputError) as caught:
                read_validated_rows(engine, path)
            # The code depends on the random damage, and on whether the line is sampled.
            assert caught.value.details["source"] == str(path), caught.value


def read_validated_rows(engine, path):
    run = read_run(engine, path, Settings())
    with guard_source_read([run.snapshot]):
        validate_rows(run)
        return sorted(tuple(row)[:3] for row in run.frame.collect())
