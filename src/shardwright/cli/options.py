"""Arguments that several commands take. Only light imports belong in this package's top lines."""

from typing import Annotated

from cyclopts import Parameter, validators

JobFile = Annotated[str, Parameter(help="A job file.")]
Cache = Annotated[str, Parameter(help="A cache's folder or URL, or the file of the job that builds it.")]
AsJson = Annotated[bool, Parameter(name="--json", help="Print JSON alone on stdout.", show_default=False)]
Force = Annotated[bool, Parameter(help="Build everything again.", show_default=False)]
RetryRejects = Annotated[bool, Parameter(help="Try again what earlier runs set aside.", show_default=False)]
Direct = Annotated[
    bool, Parameter(help="Build in child processes, with no Prefect and no Dask.", show_default=False)
]
Overrides = Annotated[
    list[str] | None,
    Parameter(name="--set", help="Override a key of the job, as in run.workers=4. May be repeated."),
]
RowCount = Annotated[
    int, Parameter(name=["-n", "--rows"], help="How many rows.", validator=validators.Number(gte=0))
]
Version = Annotated[int | None, Parameter(help="A version other than the newest.")]
