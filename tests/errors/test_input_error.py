"""The rendering and transport of InputError, and every message template in the source."""

import ast
import pickle
import re
from string import Formatter

import pytest
from hypothesis import given, settings, strategies

import irspark
from irspark.config import options
from irspark.errors import ErrorCode, InputError, Interface, Message
from irspark.sources.snapshot import guard_source_read
from tests.support import ROOT, raises_error

DECLARED_OPTIONS = {
    name for subclass in options.Options.__subclasses__() for name in subclass.list_names()
}
INPUT_NAMES = {"qrels", "run", "queries", "model_qrels", "baseline", "table", "config", "output"}
COMMAND_ARGUMENTS = {"all_pairs", "overwrite", "format", "query", "top", "unjudged", "date", "plot"}
ENGINE_ARGUMENTS = {"engine", "master", "remote"}
NIGHTLY_KEYS = {"runs", "floor", "max_drop", "max_repeats", "measure", "average", "slice", "store"}
OPTION_NAMES = DECLARED_OPTIONS | INPUT_NAMES | COMMAND_ARGUMENTS | ENGINE_ARGUMENTS | NIGHTLY_KEYS


@pytest.mark.parametrize(
    ("field", "command_line", "python", "toml"),
    [
        ("{option:split_by}", "--split-by", "`split_by`", "`split_by`"),
        ("{option:order=rank}", "--order rank", "order='rank'", 'order = "rank"'),
        ("{option:depth=10}", "--depth 10", "depth=10", "depth = 10"),
        ("{option:positive=007}", "--positive 007", "positive='007'", 'positive = "007"'),
        ("{option:swap_check=False}", "--no-swap-check", "swap_check=False", "swap_check = false"),
        ("{option:overwrite=True}", "--overwrite", "overwrite=True", "overwrite = true"),
        (
            "{option:run_where=a = 'b'}",
            "--run-where \"a = 'b'\"",
            "run_where=\"a = 'b'\"",
            "run_where = \"a = 'b'\"",
        ),
    ],
)
def test_option_is_rendered_for_each_interface(field, command_line, python, toml):
    error = InputError(ErrorCode.INVALID_OPTION, "{hint}", hint=Message(field))
    assert [error.render(interface) for interface in Interface] == [command_line, python, toml]
    assert str(error) == python


def test_detail_named_true_is_not_a_switch():
    assert str(Message("{option:positive={name}}", name="True")) == "--positive True"


@settings(max_examples=200)
@given(strategies.text("{}:!=$option'\"\\\né\ud800", min_size=1))
def test_users_text_stays_text_and_survives_pickling(text):
    hint = Message("{option:by} {value}", value=text)
    error = InputError(ErrorCode.INVALID_VALUE, "{source}: {hint}", source=text, hint=hint)
    for copy in (error, pickle.loads(pickle.dumps(error))):
        assert (copy.code, copy.options) == (ErrorCode.INVALID_VALUE, ("by",))
        assert str(copy) == f"{text}: `by` {text}"


def test_credentials_reach_neither_the_message_nor_the_details():
    error = InputError(ErrorCode.INVALID_PATH, "{path}", path="s3://key:secret@bucket/run")
    assert "secret" not in f"{error} {error.details} {error.serialize()}"


@pytest.mark.core
def test_error_in_a_worker_keeps_its_structure(engine):
    def raise_error(batches):
        raise InputError(ErrorCode.MALFORMED_RECORD, "{line}: {option:run_format}", line="é'\n")

    with raises_error(ErrorCode.MALFORMED_RECORD, "run_format", line="é'\n"), guard_source_read([]):
        engine.map_batches(engine.spark.range(1), raise_error, "id long").collect()


def test_python_caller_reads_keywords(spark):
    with raises_error(ErrorCode.DUPLICATE_DOCUMENT, "duplicates") as caught:
        irspark.evaluate({"q": {"a": 1}}, {"q": ["a", "a"]}, spark=spark)
    assert "duplicates='best'" in str(caught.value)
    assert "--" not in str(caught.value)


def list_templates():
    """Yield the location, the template node and the keywords of each message in the source."""
    for path in sorted((ROOT / "irspark").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            name = getattr(getattr(node, "func", None), "id", None)
            index = {"InputError": 1, "Message": 0}.get(name)
            if index is not None and path.parent.name != "errors":
                keywords = {keyword.arg for keyword in node.keywords}
                yield f"{path.relative_to(ROOT)}:{node.lineno}", node.args[index], keywords


def list_fields(template):
    for _, name, format_spec, _ in Formatter().parse(template):
        if name is not None:
            yield re.split(r"[.\[]", name)[0]
            yield from list_fields(format_spec)


def test_every_template_is_a_literal_whose_fields_and_options_exist():
    problems = []
    templates = list(list_templates())
    for location, node, keywords in templates:
        if not isinstance(node, ast.Constant):
            if not ast.unparse(node).endswith(".template"):
                problems.append(f"{location}: the template is not a literal")
            continue
        missing_fields = set(list_fields(node.value)) - {"option", *keywords}
        if missing_fields and None not in keywords:  # None stands for **details
            problems.append(f"{location}: lacks {missing_fields}")
        if unknown := set(re.findall(r"\{option:(\w+)[=}]", node.value)) - OPTION_NAMES:
            problems.append(f"{location}: names {unknown}")
        flags = {flag.replace("-", "_") for flag in re.findall(r"--(?:no-)?([\w-]+)", node.value)}
        if flags & DECLARED_OPTIONS and "`irspark " not in node.value:
            problems.append(f"{location}: writes {flags} as a flag")
    assert len(templates) > 300
    assert problems == []
