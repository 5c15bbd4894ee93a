import pytest

from irspark.errors import ErrorCode
from tests.support import get_public_data_path

ALL_MEASURES_FLAG = "-m all_trec"
PARAMETERIZED_FLAGS = (
    "-q -miprec_at_recall..10,.20,.25,.75,.50 -m P.5,7,3 -m "
    "recall.20,2000 -m Rprec_mult.5.0,0.2,0.35 "
    "-mutility.2,-1,0,0 -m 11pt_avg..25,.5,.75 -mndcg.1=3,2=9,4=4.5 "
    "-mndcg_cut.10,20,23.4 -msuccess.2,5,20"
)


@pytest.mark.parametrize(
    ("expected", "flags", "qrels", "run"),
    [
        ("out.test", "", "qrels.test", "results.test"),
        ("out.test", "", "qrels.test.with-comments", "results.test"),
        ("out.comment.test", "", "qrels.comment.test", "results.comment.test"),
        ("out.test.a", ALL_MEASURES_FLAG, "qrels.test", "results.test"),
        ("out.test.aq", f"{ALL_MEASURES_FLAG} -q", "qrels.test", "results.test"),
        ("out.test.aqc", f"{ALL_MEASURES_FLAG} -q -c", "qrels.test", "results.trunc"),
        ("out.test.aqcM", f"{ALL_MEASURES_FLAG} -q -c -M100", "qrels.test", "results.trunc"),
        (
            "out.test.aql",
            f"{ALL_MEASURES_FLAG} -mrelstring.20 -q -l2",
            "qrels.rel_level",
            "results.test",
        ),
        ("out.test.meas_params", PARAMETERIZED_FLAGS, "qrels.test", "results.test"),
    ],
)
def test_output_matches_trec_eval(cli, expected, flags, qrels, run):
    result = cli(
        "trec-eval",
        *flags.split(),
        get_public_data_path(f"trec_eval/{qrels}"),
        get_public_data_path(f"trec_eval/{run}"),
    )
    assert result.status == 0, result.err
    assert result.out == get_public_data_path(f"trec_eval/{expected}").read_text()


@pytest.fixture
def run_trec_eval(cli, tmp_path):
    def run_command(
        flags,
        qrels="1 0 a 1\n1 0 b 0\n2 0 c 1\n",
        run="1 Q0 x 1 3 t\n1 Q0 b 2 2 t\n1 Q0 a 3 1 last\n",
    ):
        (tmp_path / "qrels").write_text(qrels)
        (tmp_path / "run").write_text(run)
        return cli("trec-eval", *flags.split(), tmp_path / "qrels", tmp_path / "run")

    return run_command


def get_status_and_values(result):
    return result.status, [line.split()[-1] for line in result.out.splitlines()]


def test_missing_query_exits_4_without_complete_flag(run_trec_eval):
    result = run_trec_eval("-q -m recip_rank")
    assert get_status_and_values(result) == (4, ["0.3333"])
    result = run_trec_eval("-c -m recip_rank -m runid")
    assert get_status_and_values(result) == (0, ["last", "0.1667"])


def test_depth_applies_before_unjudged_documents_are_removed(run_trec_eval):
    result = run_trec_eval("-c -J -m num_ret -m recip_rank")
    assert get_status_and_values(result) == (0, ["2", "0.2500"])
    result = run_trec_eval("-c -J -M2 -m num_ret -m recip_rank")
    assert get_status_and_values(result) == (0, ["1", "0.0000"])


def test_no_relevant_documents_prints_zeros(run_trec_eval):
    result = run_trec_eval("-c -l5 -m map")
    assert get_status_and_values(result) == (0, ["0.0000"])


def test_utility_uses_collection_size(run_trec_eval):
    result = run_trec_eval("-c -n -q -N 10 -m utility.0,0,0,1")
    assert get_status_and_values(result) == (0, ["7.0000", "0.0000"])


def test_mean_on_rounding_boundary_matches_sequential_sum(run_trec_eval):
    hits = [1, 3, 3, 0, 2, 1, 3, 2, 1, 1, 3, 3, 2, 1, 3, 1, 3, 3, 2, 3]
    qrels = "".join(f"{q:02} 0 d{i} {int(i < n)}\n" for q, n in enumerate(hits) for i in range(3))
    run = "".join(f"{q:02} Q0 d{i} {i} 1 t\n" for q in range(20) for i in range(3))
    total = 0.0
    for count in hits:
        total += count / 1000
    assert sum(hits) % 2 == 1  # so the exact mean ends in a 5 at the fifth decimal
    result = run_trec_eval("-m P.1000", qrels, run)
    assert get_status_and_values(result) == (0, [f"{total / 20:.4f}"])


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["-R prefs"], ErrorCode.UNSUPPORTED_FORMAT),
        (["-m all_prefs"], ErrorCode.UNSUPPORTED_FORMAT),
        (["-Z file"], ErrorCode.UNSUPPORTED_FORMAT),
        (["-m P.0"], ErrorCode.INVALID_MEASURE),
        (["-c", "1 0 a 0.5\n"], ErrorCode.INVALID_VALUE),
    ],
)
def test_invalid_input_exits_2(run_trec_eval, arguments, code):
    result = run_trec_eval(*arguments)
    result.assert_error(code)
    assert result.out == ""


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-m nonsense"], 1, "illegal measure"),
        (["-c", "1 0 a 1\n", "1 Q0 a 1 2 t\n1 Q0 a 2 1 t\n"], 4, "document 'a'"),
        (["-c", "1 0 a 1\n", "1 Q0 a 1 2 t\n1 Q0 b 2 1x t\n"], 2, "1x"),
    ],
)
def test_error_status_matches_trec_eval(run_trec_eval, arguments, status, message):
    result = run_trec_eval(*arguments)
    assert (result.status, result.out) == (status, "")
    assert message in result.err


def test_zero_depth_exits_2(run_trec_eval):
    run_trec_eval("-M 0").assert_error(ErrorCode.INVALID_OPTION, value=0)


def test_accepts_irregular_fields_and_fractional_level(cli, tmp_path):
    (tmp_path / "qrels").write_text("1 1 5 1\n1 2 6 2\n")
    (tmp_path / "run").write_text("1 Q0 7 - 3 t\n1 Q0 5 - 2 t\n1 Q0 6 - 1 t\n")
    files = tmp_path / "qrels", tmp_path / "run"
    result = cli("trec-eval", "-D", "0", "-l", "1.5", "-m", "recip_rank", *files)
    assert (result.out.split()[-1], "means -l 1" in result.err) == ("0.5000", True)
