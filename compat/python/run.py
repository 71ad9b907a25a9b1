"""Runs a directory's scenarios with unittest, each on a thread of its own, since they mostly wait."""

import os
import re
import sys
import threading
import time
import unittest


def scenarios(suite):
    for test in suite:
        if isinstance(test, unittest.TestSuite):
            yield from scenarios(test)
        else:
            yield test


class Concurrent(unittest.TestSuite):
    def run(self, result):
        def timed(test):
            start = time.monotonic()
            test.run(result)
            sys.stdout.write(f"{time.monotonic() - start:5.1f} s  {test.id()}\n")

        threads = [threading.Thread(target=timed, args=[test]) for test in self]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return result


found = list(scenarios(unittest.defaultTestLoader.discover(sys.argv[1])))
if not found:
    sys.exit(f"{sys.argv[1]} has no scenarios")
chosen = Concurrent(test for test in found if re.search(os.environ["COMPAT_SCENARIO"], test.id()))
sys.exit(not unittest.TextTestRunner(verbosity=0).run(chosen).wasSuccessful())
