"""Tests that wrong answers, missed targets and broken memory bounds are noticed."""

from dataclasses import replace
from pathlib import Path
from unittest import TestCase

from .jobs import Job
from .measure import Answer, Run
from .programs import ComparisonError
from .race import Result, check
from .report import MIB, breaches, ratios
from .targets import DISK, Target, against_baseline, column_peers, columns, gnu, peers, spillmap

ANSWER = Answer(lines=2, rows=3, unordered_hash=10, ordered_hash=20)
RUN = Run("", seconds=1, user_seconds=1, resident_bytes=MIB, spill_bytes=200, answer=ANSWER)
OURS = spillmap("a")


def taking(*seconds: float) -> Result:
    return Result([replace(RUN, seconds=time) for time in seconds], input_rows=3, input_bytes=100)


class Answers(TestCase):
    def check_against_sort(self, job: Job, answer: Answer) -> None:
        check(job, replace(RUN, answer=answer), 3, [(gnu("a"), RUN)])

    def test_lost_rows_are_refused(self) -> None:
        with self.assertRaisesRegex(ComparisonError, "counted 2 of 3 rows"):
            self.check_against_sort(OURS, replace(ANSWER, rows=2))

    def test_other_lines_are_refused(self) -> None:
        with self.assertRaisesRegex(ComparisonError, "disagree"):
            self.check_against_sort(OURS, replace(ANSWER, unordered_hash=11))

    def test_order_matters_only_where_it_is_promised(self) -> None:
        shuffled = replace(ANSWER, ordered_hash=21)
        self.check_against_sort(OURS, shuffled)
        with self.assertRaisesRegex(ComparisonError, "different orders"):
            self.check_against_sort(spillmap("a", "--sort", "line"), shuffled)

    def test_column_answers_are_held_against_the_input_and_each_other(self) -> None:
        ours = columns("group", "a")
        right = replace(RUN, answer=Answer(2, 2, 0 + 1 + 2, 0))
        seen = [(column_peers(ours)[0], right)]
        check(ours, right, 3, seen)
        for answer, fault in ((Answer(2, 2, 4, 0), "lost"), (Answer(3, 3, 3, 0), "disagree")):
            with self.assertRaisesRegex(ComparisonError, fault):
                check(ours, replace(RUN, answer=answer), 3, seen)


class Verdicts(TestCase):
    def test_a_job_may_take_a_twentieth_longer_than_the_baseline(self) -> None:
        target = against_baseline(OURS, Path("elsewhere"))
        for seconds, verdict in ((1.04, "met"), (1.06, "MISSED")):
            results = {OURS: taking(seconds), target.rivals[0]: taking(1)}
            self.assertRegex(ratios("", [target], results), rf"baseline.*{verdict}")

    def test_the_median_is_held_against_the_fastest_peer(self) -> None:
        results = dict(zip(peers("a"), map(taking, (9, 7, 6, 3, 8)), strict=True))
        results[OURS] = taking(1, 2, 9)
        for bound, verdict in ((1.5, "met"), (1.6, "MISSED")):
            table = ratios("", [Target(OURS, peers("a"), bound)], results)
            self.assertRegex(table, rf"Polars.* 1\.50 .*{verdict}")

    def test_there_is_no_verdict_while_a_peer_is_left_out(self) -> None:
        results = {OURS: taking(1), peers("a")[0]: taking(9)}
        self.assertIn("no result", ratios("", [Target(OURS, peers("a"), 1)], results))

    def test_a_cost_misses_by_being_too_high(self) -> None:
        table = ratios("", [Target(OURS, (), 1.5, DISK)], {OURS: taking(1)})
        self.assertRegex(table, r"2\.00 .*MISSED")

    def test_one_run_over_the_memory_bound_is_a_breach(self) -> None:
        for resident, expected in ((20 * MIB, 0), (20 * MIB + 1, 1)):
            runs = [RUN, RUN, replace(RUN, resident_bytes=resident)]
            self.assertEqual(len(breaches({OURS: Result(runs, 3, 100)})), expected)
