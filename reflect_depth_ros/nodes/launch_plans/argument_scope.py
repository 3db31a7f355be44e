"""Isolates our launch arguments from an including launch file. Only `ros2 launch` imports this.

launch has one dictionary of arguments for all files, and an include does not scope it. A robot's
`model:=standard` would otherwise apply to our nodes, and our `params_file` to Nav2.
"""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import launch.logging
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription
from launch.launch_description import LaunchDescription
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions


class _DocumentedArgument(DeclareLaunchArgument):
    """Appears in `--show-args`, but does not store its default where other files read it."""

    def execute(self, context: Any) -> None:
        """Do nothing, instead of storing the default."""
        return None


class ScopedLaunchDescription(LaunchDescription):
    """A launch description whose arguments are private to it.

    `arguments` maps each argument's name to its default and its description.
    """

    def __init__(self, arguments: Mapping[str, tuple[str, str]]) -> None:
        super().__init__(
            _DocumentedArgument(name, default_value=default, description=description)
            for name, (default, description) in arguments.items()
        )
        self._defaults = {name: default for name, (default, _) in arguments.items()}
        self._include: Any = None
        self._parent_values: dict[str, Any] = {}

    def get_launch_arguments_with_include_launch_description_actions(
        self, *args: Any, **kwargs: Any
    ) -> Any:
        """Record the include that is executing, and the values that it is about to overwrite.

        launch has no API for either. From Humble to Lyrical, `IncludeLaunchDescription.execute`
        calls this method just before it sets its arguments.
        """
        caller_locals = inspect.stack(0)[1].frame.f_locals
        include, context = caller_locals.get("self"), caller_locals.get("context")
        if isinstance(include, IncludeLaunchDescription) and context is not None:
            self._include, self._parent_values = include, dict(context.launch_configurations)
        return super().get_launch_arguments_with_include_launch_description_actions(*args, **kwargs)

    def is_top_level(self, context: Any) -> bool:
        """Return whether this description is all that the launch runs."""
        return _get_root_entities(context) in ([self], [self._include])

    def pop_arguments(self, context: Any) -> dict[str, str]:
        """Return our arguments, and restore the including file's values of the same names.

        An argument is ours if the include passes it, or if it is on the command line and no
        other launch file declares it.
        """
        values = context.launch_configurations
        if self._include is None:
            return {name: values.get(name, default) for name, default in self._defaults.items()}
        passed_names = self._defaults.keys() & {
            perform_substitutions(context, normalize_to_list_of_substitutions(name))
            for name, _ in self._include.launch_arguments
        }
        inherited_names = (self._defaults.keys() & values.keys()) - passed_names
        own_names = passed_names | _select_command_line_names(context, inherited_names)
        arguments = self._defaults | {name: values[name] for name in own_names}
        for name in passed_names:
            del values[name]
            if name in self._parent_values:
                values[name] = self._parent_values[name]
        if ignored := [f"{name}:={values[name]}" for name in sorted(inherited_names - own_names)]:
            launch.logging.get_logger("reflect_depth_ros").info(
                f"Not inherited from the including launch file: {' '.join(ignored)}. "
                "Pass an argument in the include's launch_arguments to apply it."
            )
        return arguments


def _get_root_entities(context: Any) -> list[Any]:
    """Return the top-level entities of the launch, or none within a timer or an event handler."""
    event = context.get_locals_as_dict().get("event")
    return list(event.launch_description.entities) if hasattr(event, "launch_description") else []


def _select_command_line_names(context: Any, names: set[str]) -> set[str]:
    """Return those of `names` that the command line sets and no other launch file declares."""
    values, root_entities = context.launch_configurations, _get_root_entities(context)
    names = {name for name in names if f"{name}:={values[name]}" in context.argv}
    if not (names and root_entities):
        return set()
    return names.difference(_iterate_declared_names(root_entities))


def _iterate_declared_names(entities: list[Any]) -> Iterator[str]:
    for entity in entities:
        if isinstance(entity, DeclareLaunchArgument) and type(entity) is not _DocumentedArgument:
            yield entity.name
        yield from _iterate_declared_names(entity.describe_sub_entities())
        for _, sub_entities in entity.describe_conditional_sub_entities():
            yield from _iterate_declared_names(sub_entities)
