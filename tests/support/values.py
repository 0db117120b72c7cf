"""Random JSON values, and equality by the contract's rules."""

from hypothesis import strategies as st

_SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-5, 5)
    | st.sampled_from([2**53 + 1, 2**60, 2**70, 0.5, -1e300])
    | st.text("aé\n", max_size=2)
)
JSON_VALUES = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("abc"), inner, max_size=2),
    max_leaves=4,
)


def same(got, wanted, exact=False):
    """Unless `exact`, an absent key may read as None, and an integer as the float that equals it."""
    if isinstance(wanted, dict):
        if not isinstance(got, dict) or (exact and list(got) != list(wanted)):
            return False
        return all(same(got.get(key), wanted.get(key), exact) for key in got.keys() | wanted.keys())
    if isinstance(wanted, list):
        return (
            isinstance(got, list)
            and len(got) == len(wanted)
            and all(map(same, got, wanted, [exact] * len(got)))
        )
    widened = not exact and type(wanted) is int and type(got) is float
    return got == wanted and (type(got) is type(wanted) or widened)
