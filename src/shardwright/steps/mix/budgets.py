"""From the budgets and each shard's counts, decide which rows each pass over the shards takes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardwright.errors import JobError, StepError, excerpt
from shardwright.job.units import counted
from shardwright.steps.base import Removals, ShardHashes, TaskRunner, Workspace
from shardwright.steps.hashing import hash_text
from shardwright.steps.mix.choice import Choice, ShardShares, Share, choose, read_rows

# Each shard's counts pass through the flow's process.
MAX_GROUPS = 10_000
MAX_PASSES = 1000
_NAMES_SHOWN = 10
_OTHERS_IN_TABLE = 20


def check_group_count(groups: int, column: str) -> None:
    if groups > MAX_GROUPS:
        raise StepError(
            f"mix: the column {column!r} has more than {MAX_GROUPS:,} different values. "
            "Make a column of fewer groups in an `add` step, and name that as `by`."
        )


def spend_budgets(
    budgets: Mapping[str, int], column: str, seed: int, counts: Sequence[ShardHashes], runner: TaskRunner
) -> Removals:
    shards, available = _number_rows(counts, seed)
    check_group_count(len(available), column)
    _check_budgets(budgets, available, column)
    # A group with no budget is kept as it is.
    whole_passes = dict.fromkeys(available, 1)
    rests: dict[str, int] = {}
    for name, budget in budgets.items():
        whole_passes[name], rest = divmod(budget, available[name] or 1)
        rests |= {name: rest} if rest else {}
    choices = choose(shards, rests, runner)

    def taken_in(number: int, shard: ShardShares) -> dict[str, Any]:
        """The argument of `rows_left_out`."""
        shares = shard.shares.items()
        whole = [share.code for name, share in shares if number < whole_passes[name]]
        chosen = [
            [*share, choices[name].last_rank]
            for name, share in shares
            if number == whole_passes[name] and name in choices
        ]
        return {"path": shard.path, "whole": whole, "chosen": chosen}

    first_pass = [taken_in(0, shard) for shard in shards]
    passes = {name: whole + (name in choices) for name, whole in whole_passes.items()}
    repeats = sorted(
        (number, index)
        for index, shard in enumerate(shards)
        for number in range(1, max((passes[name] for name in shard.shares), default=0))
    )
    taken = {
        name: whole * available[name] + choices.get(name, Choice(0, 0)).tokens
        for name, whole in whole_passes.items()
    }
    return Removals(
        [
            None if len(first["whole"]) == len(shard.shares) else first
            for first, shard in zip(first_pass, shards, strict=True)
        ],
        details=_details(budgets, available, taken),
        repeats=[(index, taken_in(number, shards[index])) for number, index in repeats],
    )


def rows_left_out(taken: Mapping[str, Any], workspace: Workspace) -> NDArray[np.int64]:
    """Of one shard in one pass."""
    groups = read_rows(taken["path"], workspace)["group"]
    is_taken = np.isin(groups, taken["whole"])
    for *fields, last_rank in taken["chosen"]:
        share = Share(*fields)
        own = np.flatnonzero(groups == share.code)
        is_taken[own] = share.ranks(len(own)) <= np.uint64(last_rank)
    return np.flatnonzero(~is_taken).astype(np.int64)


def _number_rows(counts: Sequence[ShardHashes], seed: int) -> tuple[list[ShardShares], Counter[str]]:
    """Each shard's shares, and the tokens of each group."""
    shards, rows, tokens, seeds = [], Counter[str](), Counter[str](), {}
    for shard in counts:
        shares, groups = {}, shard.summary["groups"]
        for code, (name, own_rows, own_tokens) in enumerate(groups):
            if name not in seeds:
                seeds[name] = int(hash_text(f"{seed}/{name}")[0])
            shares[name] = Share(code, rows[name], seeds[name])
            rows[name] += own_rows
            tokens[name] += own_tokens
        shards.append(ShardShares(shard.summary["path"], sum(group[1] for group in groups), shares))
    return shards, tokens


def _check_budgets(budgets: Mapping[str, int], available: Counter[str], column: str) -> None:
    for name, budget in budgets.items():
        if budget and not available[name]:
            others = [other for other, tokens in available.most_common() if tokens]
            near = get_close_matches(name, [other for other in others if other not in budgets], n=1)
            hint = (
                f"Did you mean {excerpt(near[0])!r}?" if near else f"There are: {_listed(others) or 'none'}."
            )
            raise JobError(
                f"mix: train has no tokens whose {column} is {name!r}. {hint} "
                "Correct the name, or give it a budget of 0. Nothing is tokenized again."
            )
        if budget > MAX_PASSES * available[name]:
            raise JobError(
                f"mix: {name!r} has {counted(available[name], 'token')}, so {budget:,} would take more than "
                f"{MAX_PASSES:,} passes. Lower its budget. Nothing is tokenized again."
            )


def _details(budgets: Mapping[str, int], available: Counter[str], taken: Mapping[str, int]) -> dict[str, Any]:
    others = sorted(available.keys() - budgets.keys(), key=lambda name: (-available[name], name))
    table = [
        {
            "group": name,
            "tokens_available": available[name],
            "tokens_taken": taken[name],
            "passes": taken[name] / (available[name] or 1),
        }
        for name in [*budgets, *others[:_OTHERS_IN_TABLE]]
    ]
    if not others:
        return {"table": table}
    tokens = counted(sum(available[name] for name in others), "token")
    note = (
        f"groups with no budget are kept whole ({tokens}): {_listed(others)}. A budget of 0 leaves one out."
    )
    return {"table": table, "note": note}


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(repr(excerpt(name, 40)) for name in names[:_NAMES_SHOWN]) + more
