"""The tasks, by name."""

from lmkiln.trainers.tasks.choice import Choice
from lmkiln.trainers.tasks.classify import Classify
from lmkiln.trainers.tasks.parse import Parse
from lmkiln.trainers.tasks.qa import QuestionAnswering
from lmkiln.trainers.tasks.regress import Regress
from lmkiln.trainers.tasks.seq2seq import Seq2Seq
from lmkiln.trainers.tasks.tag import Tag
from lmkiln.trainers.tasks.task import Task

_TASKS: tuple[type[Task], ...] = (Classify, Regress, Tag, QuestionAnswering, Choice, Parse, Seq2Seq)
TASKS = {task.name: task for task in _TASKS}
