"""The commands, and the click program that is built from their declared options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from cof_mlflow import __version__
from cof_mlflow._util.errors import CofError, suggest_name
from cof_mlflow.api import options as api
from cof_mlflow.api.declaring import Group, Option, declared, switch


@dataclass(frozen=True)
class Command:
    """A command's interface. `commands.py` has the function that runs it."""

    summary: str
    example: str
    arguments: dict[str, Option] = field(default_factory=dict)  # The positional arguments.
    flags: dict[str, Option] = field(default_factory=dict)
    entry_point: str | None = None  # Its name in MLproject, if `mlflow run` offers it.


def _flags(options: type, **more: Option) -> dict[str, Option]:
    """The flags of a public function's options, and further ones that only the command line has."""
    return more | {
        name: option for name, option in declared(options).items() if not (option.python_only or name in more)
    }


TRACEBACK = switch("Show where an error came from.", Group.OUTPUT)
_RUN = Option("A run id, or a models:/… URI for the run attached to that version.", Group.INPUT, "RUN", required=True)
_MODEL = Option(
    "models:/NAME/3, models:/NAME@ALIAS, models:/m-ID or runs:/…. Repeat it to compare several.",
    Group.INPUT, "URI", (), required=True,
)  # fmt: skip
_DATA = Option(
    "A folder of images, a CSV or Parquet manifest, one image, or an artifact URI.", Group.INPUT, "PATH", required=True
)
_FORMAT = Option("How to print it (default text).", Group.OUTPUT, choices=("text", "markdown", "csv", "json"))

_VERBOSE = switch("Also print the evidence, what was not tested, and the table of all cues.", Group.OUTPUT)
_JSON_RUNS = switch("Print run_id, model_uri and metrics as a line of JSON for each model.", Group.OUTPUT)

COMMANDS = {
    "scan": Command(
        "Find the shortcuts that nobody has named, in a model or in the data alone.",
        "cof scan --model models:/animals/3 --data photos",
        flags=_flags(
            api.ScanOptions,
            model=replace(_MODEL, help=f"{_MODEL.help} Leave it out to scan the data alone.", required=False),
            data=_DATA,
            segmenter=replace(
                declared(api.ExplainOptions)["segmenter"],
                help="discover (default) learns concepts, discover:BACKBONE with another backbone, and discover:RUN "
                "takes those of an earlier scan. Any segmenter of `cof explain` works too.",
            ),
            json=_JSON_RUNS,
            verbose=_VERBOSE,
        ),
        entry_point="scan",
    ),
    "subject": Command(
        "Confirm or correct, by clicks on a local page, what a model is meant to look at.",
        "cof subject models:/animals/3",
        {"model": Option("A registered version, such as models:/NAME/3.", Group.INPUT, "MODEL", required=True)},
        _flags(api.SubjectOptions),
    ),
    "review": Command(
        "Say which of a run's cues are legitimate, and name them. It needs no model and no images.",
        "cof review models:/animals/3 --expect subject --rename concept-1=watermark",
        {"run": _RUN},
        _flags(
            api.ReviewOptions,
            json=switch("Print run_id, model_uri and metrics as JSON.", Group.OUTPUT),
            verbose=_VERBOSE,
        ),
        entry_point="review",
    ),
    "images": Command(
        "List a run's images that have a cue.",
        "cof images models:/animals/3 --label watermark --class horse",
        {"run": _RUN},
        _flags(api.ImagesOptions, format=replace(_FORMAT, choices=("text", "csv", "json"))),
    ),
    "explain": Command(
        "Edit each segment of each image, and log which edits change the prediction.",
        "cof explain --model models:/animals/3 --data photos --segmenter prompt:horse,sky --expect horse",
        flags=_flags(
            api.ExplainOptions,
            model=replace(_MODEL, required=False),
            data=_DATA,
            json=_JSON_RUNS,
        ),
        entry_point="main",
    ),
    "table": Command(
        "Print a run's Counterfactual Frequency (CoF) table.",
        "cof table models:/animals/3 --by class --top 3",
        {"run": _RUN},
        _flags(api.TableOptions, format=_FORMAT),
    ),
    "show": Command(
        "Draw the edits that changed one image's prediction.",
        "cof show models:/animals/3 horse/12.jpg --out explanation.png",
        {"run": _RUN, "image_id": Option("The image's path from the data folder.", Group.INPUT, required=True)},
        _flags(api.ShowOptions, out=replace(declared(api.ShowOptions)["out"], required=True)),
    ),
    "attach": Command(
        "Put a run's table on its model version.",
        "cof attach 4f1c0e9ab37d45f2a6c1d08e5b92c7aa",
        {"run": _RUN},
        _flags(api.AttachOptions),
    ),
    "compare": Command(
        "Compare runs with a baseline, image by image.",
        "cof compare models:/animals@champion models:/animals/4",
        {"baseline": _RUN, "candidate": replace(_RUN, help="One or more runs, named likewise.", default=())},
        _flags(api.CompareOptions, json=switch("Print a list with a row for each candidate and label.", Group.OUTPUT)),
        entry_point="compare",
    ),
    "gate": Command(
        "Check a run, tag its version, and exit with 1 unless it passes.",
        "cof gate models:/animals/4 --no-shortcuts --alias champion",
        {"candidate": _RUN},
        _flags(api.GateOptions, format=replace(_FORMAT, choices=("text", "markdown", "json"))),
        entry_point="gate",
    ),
    "history": Command(
        "List a model's versions and runs, with their findings and gate results.",
        "cof history animals",
        {"model_name": Option("The model's name in the registry.", Group.INPUT, required=True)},
        {"json": switch("Print a list with a row for each run.", Group.OUTPUT)},
    ),
    "repair": Command(
        "Train a run's model until its shortcuts are gone, and register and test it.",
        "cof repair models:/animals/3 --data train",
        {"run": _RUN},
        _flags(
            api.RepairOptions,
            data=replace(_DATA, help="The training images, in class subfolders or a manifest."),
            json=switch("Print model_uri, the run ids, the metrics and each cue's changes as JSON.", Group.OUTPUT),
        ),
        entry_point="repair",
    ),
    "augment": Command(
        "Write training data in which a run's shortcuts no longer tell the class.",
        "cof augment models:/animals/3 --data train --out balanced",
        {"run": _RUN},
        _flags(api.AugmentOptions, data=replace(_DATA, help="The training images, in class subfolders or a manifest.")),
    ),
    "segment": Command(
        "Write the segments as a COCO file and a contact sheet, to check or correct.",
        "cof segment --data photos --segmenter prompt:horse,sky --limit 40 --out segments",
        flags=_flags(api.SegmentOptions, data=_DATA),
    ),
    "cache": Command(
        "Show where the cache is and what it holds, or clear it.",
        "cof cache --clear",
        flags={"clear": switch("Delete all of it, with the saved work of interrupted runs.", Group.OUTPUT)},
    ),
    "demo": Command("Train a digit classifier, find its shortcut, and repair it.", "cof demo", entry_point="demo"),
}


class Invocation(NamedTuple):
    command: str
    options: dict[str, Any]  # Only the options that were given, under the API's keyword names.
    traceback: bool


def flag_of(keyword: str) -> str:
    return "--" + keyword.rstrip("_").replace("_", "-")


def parse(arguments: Sequence[str]) -> Invocation | None:
    """Parse the command line. Returns None if it asked for the help or the version, which has then been printed."""
    try:
        parsed = build_program().main(list(arguments), "cof", standalone_mode=False)
    except click.UsageError as error:
        message = error.format_message().rstrip(".")
        where = error.ctx.command_path if error.ctx else "cof"
        raise CofError(f"{message}{'' if message.endswith('?') else '.'} See `{where} --help`.") from None
    return parsed if isinstance(parsed, Invocation) else None


def build_program() -> click.Group:
    program = _Program(
        "cof",
        {name: _CommandWithGroupedHelp(name, command) for name, command in COMMANDS.items()},
        params=[_click_option("traceback", TRACEBACK)],
        help="Expose an image classifier's shortcuts, and log them to MLflow.",
        epilog="`cof COMMAND --help` lists a command's flags.",
        no_args_is_help=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    return click.version_option(__version__, message="cof-mlflow %(version)s")(program)


def _click_option(keyword: str, option: Option) -> click.Option:
    names = [flag_of(keyword), keyword]
    if option.is_switch:
        return click.Option(names, is_flag=True, help=option.help)
    return click.Option(
        names,
        type=click.Choice(option.choices) if option.choices else option.type,
        multiple=option.default == (),
        required=option.required,
        metavar=option.metavar,
        help=option.help,
    )


class _Program(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            for name, command in COMMANDS.items():
                formatter.write_dl([(name.ljust(8), command.summary)])
                formatter.write(f"{'':14}{command.example}\n")


class _CommandWithGroupedHelp(click.Command):
    def __init__(self, name: str, command: Command) -> None:
        self._name, self._command, self._flags = name, command, command.flags | {"traceback": TRACEBACK}
        arguments = [
            click.Argument([keyword], required=True, nargs=-1 if argument.default == () else 1)
            for keyword, argument in command.arguments.items()
        ]
        flags = [_click_option(keyword, option) for keyword, option in self._flags.items()]
        super().__init__(
            name, params=[*arguments, *flags], help=command.summary, context_settings={"ignore_unknown_options": True}
        )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuses a flag whose value is missing, as after an empty shell variable. click would take the next flag.

        Unknown flags are refused here too, so that an image id such as `-1` can pass as an argument.
        """
        options = [parameter for parameter in self.get_params(ctx) if isinstance(parameter, click.Option)]
        takes_value = {flag: not option.is_flag for option in options for flag in option.opts}
        words = args[: args.index("--")] if "--" in args else args
        for before, word in zip(["", *words], words, strict=False):
            flag = word.partition("=")[0]
            if not re.fullmatch(r"--?[a-zA-Z][\w-]*", flag):
                continue
            if takes_value.get(before):
                raise click.UsageError(f"{before} needs a value. To give it '{word}', write {before}={word}", ctx)
            if flag not in takes_value:
                raise click.UsageError(f"unrecognized arguments: {flag}. {suggest_name(flag, takes_value)}", ctx)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Invocation:
        given = {
            keyword: list(value) if isinstance(value, tuple) else value
            for keyword, value in ctx.params.items()
            if ctx.get_parameter_source(keyword) is ParameterSource.COMMANDLINE
        }
        traceback = given.pop("traceback", ctx.find_root().params["traceback"])
        return Invocation(self._name, given, bool(traceback))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write(f"  {self._command.example}\n")
        rows = {
            Group.INPUT: [(keyword.upper(), argument.help) for keyword, argument in self._command.arguments.items()]
        }
        for parameter in self.params:
            if record := isinstance(parameter, click.Option) and parameter.get_help_record(ctx):
                rows.setdefault(self._flags[str(parameter.name)].group, []).append(record)
        for group in Group:
            if rows.get(group):
                with formatter.section(group):
                    formatter.write_dl(rows[group])
