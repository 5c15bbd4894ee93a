"""Take trec_eval 10's flags and files, and print what it prints.

  irspark trec-eval -q -m map -m P.5,10 qrels.txt run.txt

Any input that irspark reads will do, and - is a run on standard input. As in trec_eval, the status
is 1 for bad usage, 2 for a bad file, and 4 for a repeated document or, without -c, a missing query.
"""

import argparse
import shutil
import sys
import tempfile

from irspark.api import log_warnings
from irspark.cli import arguments, resolution
from irspark.cli.output import log
from irspark.config.validators import MAX_INTEGER
from irspark.errors import ErrorCode, InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage_status = 1  # type: ignore[attr-defined]
    add = parser.add_argument
    add("qrels", metavar="QRELS")
    add("run", metavar="RUN")
    add("-v", "--version", action="version", version="irspark, following trec_eval 10.0")
    add("-q", "--query_eval_wanted", action="store_true", help="Also print each query's values.")
    add("-n", "--nosummary", action="store_true", help="Print no summary.")
    add(
        "-c",
        "--complete_rel_info_wanted",
        action="store_true",
        help="Count unanswered queries as 0.",
    )
    add(
        "-l",
        "--level_for_rel",
        type=float,
        default=1,
        metavar="L",
        help="The lowest relevant grade.",
    )
    add("-M", "--Max_retrieved_per_topic", type=int, metavar="K", help="Cut each ranking at K.")
    add(
        "-J", "--Judged_docs_only", action="store_true", help="Remove unjudged documents, after -M."
    )
    add(
        "-N",
        "--Number_docs_in_coll",
        type=int,
        default=0,
        metavar="N",
        help="The collection's size.",
    )
    add("-m", "--measure", action="append", metavar="MEASURE[.PARAMS]", help="Default: official.")
    add("-R", "--Rel_info_format", default="qrels", help="Only qrels.")
    add("-T", "--Results_format", default="trec_results", help="Only trec_results.")
    add("-D", "--Debug_level", type=int, choices=[0], help="Only 0, which prints nothing more.")
    add("-Z", "--Zscore", help=argparse.SUPPRESS)
    arguments.add_engine_arguments(parser)


def run_command(args: argparse.Namespace) -> int:
    from irspark.trec_eval.options import TrecEvalError, TrecEvalOptions, select_lines
    from irspark.trec_eval.output import generate_lines

    if args.Zscore or (args.Rel_info_format, args.Results_format) != ("qrels", "trec_results"):
        raise InputError(
            ErrorCode.UNSUPPORTED_FORMAT,
            "Preference judgments, judge groups and z-scores are not supported. "
            "Use trec_eval for those.",
        )
    if not abs(args.level_for_rel) < 2**63:
        raise InputError(
            ErrorCode.INVALID_OPTION,
            "-l must be a finite grade, not {value}.",
            value=args.level_for_rel,
        )
    if (level := int(args.level_for_rel)) != args.level_for_rel:
        log_warnings([f"As in trec_eval, -l {args.level_for_rel} means -l {level}."])
    depth = args.Max_retrieved_per_topic
    if depth is not None and not 1 <= depth <= MAX_INTEGER:
        raise InputError(
            ErrorCode.INVALID_OPTION, "-M must be an integer from 1 up, not {value}.", value=depth
        )
    flags = TrecEvalOptions(
        per_query=args.query_eval_wanted,
        summary=not args.nosummary,
        complete=args.complete_rel_info_wanted,
        level=level,
        depth=depth,
        judged_only=args.Judged_docs_only,
        collection_size=args.Number_docs_in_coll,
    )
    try:
        lines = select_lines(args.measure or ["official"], flags)
        with tempfile.NamedTemporaryFile(suffix=".run") as stdin_copy:
            if args.run == "-":
                shutil.copyfileobj(sys.stdin.buffer, stdin_copy)
                stdin_copy.flush()
            source = stdin_copy.name if args.run == "-" else args.run
            sys.stdout.writelines(
                generate_lines(resolution.get_engine(args), args.qrels, source, lines, flags)
            )
    except TrecEvalError as error:
        log.error("irspark: %s", error)
        return error.status
    except InputError as error:
        if error.code not in (ErrorCode.DUPLICATE_DOCUMENT, ErrorCode.CONFLICTING_VALUES):
            raise
        # The usual hint names options that this command lacks.
        details = {**error.details, "hint": "Keep one line for each pair."}
        log.error("irspark: %s", InputError(error.code, error.message.template, **details))
        return 4
    return 0
