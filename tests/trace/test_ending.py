"""A job may end in unusual ways during a trace.

ThreadSanitizer cannot run these: it forbids exit() in a handler, and its own thread outlives pthread_exit().
"""

import unittest

from tracing import WITH_EVENTS, TraceTest


class Ending(TraceTest):
    def test_a_signal_handler_may_reset_the_device_in_the_midst_of_a_call(self):
        job = self.start()
        self.ask_for_long(job)
        print("interrupt", file=job.stdin)
        self.end(job)

    def test_a_job_ends_with_its_last_thread(self):
        job = self.start()
        command = self.ask_for_long(job)
        print("end thread", file=job.stdin)
        self.end(job)
        self.answer(command)
        self.assertIn("since the process exits", self.said)


class EndingWithEvents(Ending):
    variables = WITH_EVENTS


if __name__ == "__main__":
    unittest.main()
