"""Lists the flags, rules and options. Run it to record a release's `interface.json`."""

import json

import click

from kernlint.cli import hook, main
from kernlint.engine.registry import all_rules


def flags():
    commands = {name: main.get_command(click.Context(main), name) for name in main.list_commands(None)}
    return {
        name: sorted(flag for option in command.params for flag in option.opts if flag.startswith("-"))
        for name, command in (commands | {"hook": hook.main}).items()
    }


def rules():
    return {name: sorted(rule.options) for name, rule in all_rules().items()}


if __name__ == "__main__":
    print(json.dumps({"flags": flags(), "rules": rules()}, indent=1))
