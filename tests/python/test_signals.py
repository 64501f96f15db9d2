"""The Python module under signals: a handler's exception always arrives, long calls stop, and objects stay usable."""

import gc
import logging
import signal
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from unittest import mock

from support.command import ppm
from support.squares import detector

from python import test_module

if test_module.HAS_NUMPY:
    import numpy as np

    from python.test_module import darknet

    calls, handles, library = darknet._calls, darknet._handles, darknet._library.library


class Alarm(Exception):
    pass


def raise_alarm(*_):
    raise Alarm


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Signals(test_module.ModuleTest):
    def setUp(self):
        super().setUp()
        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, raise_alarm))
        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        self.samples = [(ppm(16, 16), [darknet.Label(0, (2, 2, 8, 8))])] * 4

    def trainer(self, weights=None):
        return darknet.Trainer(
            self.folder / self.write("net.cfg", detector(max_batches=9)), darknet.Dataset(self.samples), weights
        )

    @contextmanager
    def interrupted(self, name, number=signal.SIGINT, exception=KeyboardInterrupt, release=None):
        """Sends a signal when a function of the library is about to start. Gives a list of the statuses it returns."""
        function, statuses = getattr(library, name), []

        def signal_and_call(*arguments):
            signal.pthread_kill(threading.main_thread().ident, number)
            wait_until(release.is_set if release else calls.should_stop)
            statuses.append(test_module.api.STATUSES[function(*arguments)])
            return test_module.api.STATUSES.index(statuses[-1])

        with mock.patch.object(library, name, signal_and_call), self.assertRaises(exception):
            yield statuses
        if not release:
            calls.wait_for_jobs()

    def test_loading_a_dataset_stops_and_leaks_nothing(self):
        self.write("a.txt", "0 .5 .5 .2 .2\n")
        self.write("list.txt", f"{self.folder}/a.ppm\n")
        gc.collect()
        before = len(handles.ALLOCATIONS)
        with self.interrupted("dn_dataset_load") as statuses:
            darknet.Dataset(self.folder / "list.txt")
        self.assertEqual(statuses, ["stopped"])
        wait_until(lambda: gc.collect() >= 0 and len(handles.ALLOCATIONS) == before)
        self.assertEqual(len(darknet.Dataset(self.folder / "list.txt")), 1)

    def test_an_evaluation_stops_for_any_handlers_exception_and_can_be_repeated(self):
        dataset = darknet.Dataset(self.samples)
        for model in self.network("pets"), self.network("pets").clone(), self.trainer():
            expected = model.evaluate(dataset)
            for number, exception in (signal.SIGINT, KeyboardInterrupt), (signal.SIGUSR1, Alarm):
                with self.interrupted("dn_evaluate", number, exception) as statuses:
                    model.evaluate(dataset)
                self.assertEqual((statuses, model.evaluate(dataset)), (["stopped"], expected))

    def test_tiled_detection_stops_and_can_be_repeated(self):
        net, image = self.network("pets"), np.zeros((64, 64, 3), np.uint8)
        expected = net.detect(image, tile=32)
        with self.interrupted("dn_detect_batch") as statuses:
            net.detect(image, tile=32)
        self.assertEqual((statuses, net.detect(image, tile=32)), (["stopped"], expected))

    def test_a_clone_on_another_thread_is_not_stopped(self):
        net, dataset, release = self.network("pets"), darknet.Dataset(self.samples), threading.Event()
        clone, expected, results = net.clone(), net.evaluate(dataset), []
        with self.interrupted("dn_evaluate", release=release):
            net.evaluate(dataset)
        thread = threading.Thread(target=lambda: results.append(clone.evaluate(dataset)))
        thread.start()
        thread.join()
        release.set()
        self.assertEqual((results, net.evaluate(dataset)), ([expected], expected))

    def test_an_interrupted_iteration_ends_in_the_background_and_a_save_waits_for_it(self):
        trainer, unbroken, release = self.trainer(), self.trainer(), threading.Event()
        with self.interrupted("dn_trainer_step", release=release) as statuses:
            trainer.train()
        self.assertEqual(statuses, [])
        release.set()
        trainer.save(self.folder / "interrupted")
        unbroken.step()
        unbroken.save(self.folder / "unbroken")
        self.assertEqual(self.read("interrupted"), self.read("unbroken"))

    def test_an_interrupted_save_ends_before_python_exits(self):
        self.write("net.cfg", detector(max_batches=9))
        script = """
import darknet, os, signal, time
library = darknet._library.library
save = library.dn_trainer_save
library.dn_trainer_save = lambda *words: (os.kill(os.getpid(), signal.SIGTERM), time.sleep(1), save(*words))[-1]
signal.signal(signal.SIGTERM, lambda *_: exit(3))
darknet.Trainer("net.cfg", darknet.Dataset([("a.ppm", [darknet.Label(0)])])).save("last.weights")
"""
        self.python("-c", script, status=3)
        self.assertEqual(self.files("last.*"), ["last.weights", "last.weights.state"])

    def test_an_interrupted_save_that_fails_is_logged(self):
        trainer = self.trainer()
        with self.assertLogs("darknet") as logs, self.interrupted("dn_trainer_save"):
            trainer.save(self.folder / "absent/last.weights")
        self.assertIn("absent/last.weights", logs.output[0])

    def test_a_signal_handler_may_save_while_the_main_thread_uses_the_trainer(self):
        trainer = self.trainer()
        signal.signal(signal.SIGUSR1, lambda *_: trainer.save(self.folder / "last.weights"))
        with trainer._handle.lock:
            signal.raise_signal(signal.SIGUSR1)
        self.assertEqual(self.files("last.weights"), ["last.weights"])

    def test_without_threads_the_caller_does_the_work(self):
        expected = self.trainer().step().loss
        self.addCleanup(threading.stack_size, threading.stack_size(1 << 62))  # more than any thread can have
        self.assertRaises(RuntimeError, threading.Thread(target=int).start)
        self.assertEqual(self.trainer().step().loss, expected)

    def python_calls_during(self, action):
        """The Python functions that run inside an action, which must itself be written in C."""
        names = []
        sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
        action()
        sys.setprofile(None)
        return names

    def test_the_hooks_run_no_bytecode(self):
        """ctypes would discard an exception that a signal handler raises there."""
        hooks = calls.HOOKS.contents
        self.assertEqual(self.python_calls_during(partial(hooks.log, hooks.user, b"a warning")), [])
        self.assertEqual(self.python_calls_during(partial(hooks.should_stop, hooks.user)), [])
        with self.assertLogs("darknet") as logs:
            calls.log_warnings()
        self.assertEqual(logs.output, ["WARNING:darknet:a warning"])

    def test_freeing_runs_no_bytecode(self):
        """Python would discard an exception that a signal handler raises in a finalizer."""
        freed = []
        with mock.patch.object(library, "dn_net_free", freed.append):
            objects = [self.network("pets"), self.trainer()]
        wait_until(lambda: sys.getrefcount(objects[0]._handle) == 2)
        self.assertEqual(self.python_calls_during(objects.clear), [])
        self.assertEqual(len(freed), 1)
        library.dn_net_free(freed[0])

    def test_a_trainer_in_a_reference_cycle_is_freed_before_its_dataset(self):
        order = []

        def recording(name):
            free = getattr(library, name)
            return mock.patch.object(library, name, lambda pointer: (order.append(name), free(pointer)))

        with recording("dn_trainer_free"), recording("dn_dataset_free"):
            trainer = self.trainer()
        trainer.step()
        trainer.itself = trainer
        del trainer
        wait_until(lambda: gc.collect() >= 0 and len(order) == 2)
        self.assertEqual(order, ["dn_trainer_free", "dn_dataset_free"])

    def test_ctrl_c_in_a_log_handler_reaches_the_caller(self):
        handler, logger = logging.Handler(), logging.getLogger("darknet")
        handler.emit = lambda _: signal.raise_signal(signal.SIGINT)
        logger.addHandler(handler)
        self.addCleanup(logger.removeHandler, handler)
        self.write("pets.cfg", self.read("pets.cfg").replace(b"size=4", b"size=4\nstirde=1"))
        self.assertRaises(KeyboardInterrupt, self.network, "pets")
