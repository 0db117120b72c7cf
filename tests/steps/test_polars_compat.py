"""What we rely on of polars' internals. Run these before raising its cap in pyproject.toml."""

import io

import polars as pl
import pytest
from polars.expr.meta import ExprMetaNameSpace

import shardwright as sw
from shardwright.steps.expressions import polars_compat as compat
from shardwright.steps.expressions.polars_compat import Op
from support.jobs import build
from support.steps import job_of


def tree(sql):
    return compat.to_tree(pl.sql_expr(sql))


EXAMPLES = {
    Op.ADD_INTERVAL: ["a + INTERVAL '1 day'", "a - INTERVAL '1 month'"],
    Op.ALIAS: ["a AS b"],
    Op.ARITHMETIC: ["a + b", "a - b", "a * b", "-a", "abs(a)"],
    Op.CASE: ["CASE WHEN a THEN b END"],
    Op.CAST: ["CAST(a AS INT)", "TRY_CAST(a AS INT)"],
    Op.COLUMN: ["a"],
    Op.COMPARISON: [f"a {sign} b" for sign in ("=", "<", "<=", ">", ">=", "<=>")],
    Op.CONSTANT: ["1", "'x'"],
    Op.DIVIDE: ["a / b", "a % b"],
    Op.FIELD: ["a.b"],
    Op.IN_LIST: ["a IN (1, 2)"],
    Op.INTEGER_DIVIDE: ["a // b"],
    Op.LIST_CONTAINS: ["array_contains(a, b)"],
    Op.LIST_SUM: ["array_sum(a)"],
    Op.NULL_TEST: ["a IS NULL", "a IS NOT NULL"],
    Op.OTHER_ROWS: ["max(a)", "unnest(a)", "max(a) OVER (PARTITION BY b)"],
    Op.PARSE_TIME: ["date(a)"],
    Op.POWER: ["power(a, b)", "sqrt(a)"],
    Op.SEVERAL_COLUMNS: ["columns('a')"],
    Op.TEXT_SEARCH: ["a ~ 'x'"],
    Op.OTHER: ["upper(a)", "a AND b"],
}


@pytest.mark.parametrize(("op", "sql"), [(op, sql) for op, texts in EXAMPLES.items() for sql in texts])
def test_node_is_recognised_and_turns_back_into_its_expression(op, sql):
    assert compat.op_of(tree(sql)) is op
    assert compat.to_expression(tree(sql)).meta.eq(pl.sql_expr(sql))


def test_inputs_are_found_in_order():
    for sql in (
        "a + b",
        "a * b",
        "CAST(a + b AS INT) AS c",
        "CASE WHEN a THEN b END",
        "array_reverse(a) = b",
    ):
        columns = [node for node in compat.walk(tree(sql)) if compat.op_of(node) is Op.COLUMN]
        assert columns == [compat.column_named("a"), compat.column_named("b")]
    body = compat.lambda_of(tree("array_transform(a, lambda x: x + 1)"))
    assert list(map(compat.op_of, compat.walk(body))) == [Op.ARITHMETIC, Op.LAMBDA_ARGUMENT, Op.CONSTANT]


def test_details_of_nodes_are_read():
    assert [compat.name_in(tree(sql)) for sql in ("a", "a AS b", "a.c")] == ["a", "b", "c"]
    assert compat.is_strict_cast(tree("CAST(a AS INT)"))
    assert not compat.is_strict_cast(tree("TRY_CAST(a AS INT)"))
    assert compat.is_regex_search(tree("a ~ 'x'"))
    assert not compat.is_regex_search(compat.to_tree(pl.col("a").str.contains("x", literal=True)))
    assert compat.parses_time_without_format(tree("date(a)"))
    assert not compat.parses_time_without_format(tree("date(a, '%Y-%m-%d')"))


def test_failed_cast_from_128_bits_is_known_by_its_message():
    with pytest.raises(compat.POLARS_ERRORS) as raised:
        pl.Series([2**63], dtype=compat.INT128).cast(pl.Int64)
    assert compat.overflowed_bits(raised.value) == 64


@pytest.fixture
def rename_in_polars(monkeypatch):
    """Makes polars write and read another name in its trees, as a later release might."""
    serialize, deserialize = ExprMetaNameSpace.serialize, pl.Expr.deserialize

    def rename(name):
        old, new = f'"{name}"', f'"{name}V2"'

        def write(meta, format):
            return serialize(meta, format=format).replace(old, new)

        def read(source, format):
            return deserialize(io.StringIO(source.read().replace(new, old)), format=format)

        monkeypatch.setattr(ExprMetaNameSpace, "serialize", write)
        monkeypatch.setattr(pl.Expr, "deserialize", read)
        compat.require_known_polars.cache_clear()

    yield rename
    compat.require_known_polars.cache_clear()


@pytest.mark.parametrize(
    "name",
    [
        "Plus",
        "Minus",
        "Mul",
        "IntDiv",
        "Abs",
        "Sum",
        "BinaryExpr",
        "op",
        "left",
        "Function",
        "input",
        "Cast",
        "Ternary",
        "Column",
        "Eval",
        "evaluation",
        "Filter",
        "Alias",
    ],
)
def test_changed_tree_fails_the_run_and_never_lets_an_overflow_through(tmp_path, rename_in_polars, name):
    rename_in_polars(name)
    # The struct puts the sum below an Alias, which only a look at this very expression can notice.
    job = job_of(tmp_path, [[{"a": 2**62}]], [{"add": {"b": "{'sum': a + a}"}}])
    with pytest.raises(sw.ShardwrightError, match="in a form that shardwright does not know"):
        build(job | {"run": {"on_bad_row": "skip", "max_bad_rows": 1}})
