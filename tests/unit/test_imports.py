"""Every order of import, apply, reload and revert."""

import importlib
import importlib.machinery
import pickle
import sys
import threading

import pytest
import wrapt

FIXED = [1, "bug"]


def test_apply_before_import_is_pending_and_imports_nothing(world):
    world.patch("bug")
    before = world.apply()
    assert "fakelib" not in sys.modules
    assert "fakepatches.fakelib.bug" not in sys.modules
    assert world.load().add(3, 2) == FIXED
    assert before["fakelib-bug"].state == "pending"
    assert world.entry("bug").state == "applied"


def test_apply_after_import_reaches_aliases_and_revert_restores_them(world):
    world.patch("bug")
    world.write("fakeuser.py", "from fakelib import add as plus")
    user = world.load("fakeuser")
    original = user.plus
    assert world.apply()["fakelib-bug"].state == "applied"
    assert user.plus(3, 2) == FIXED
    assert world.revert()["fakelib-bug"].state == "off"
    assert user.plus is original is world.load().add is world.load("fakelib.maths").add


def test_a_module_is_found_although_its_packages_spec_holds_a_path_object(world):
    world.write("fakelib/deep/__init__.py")
    world.write("fakelib/deep/later.py", "def make(): return []")
    world.patch("bug", "fakelib.deep.later:make")
    world.patch("lost", "fakelib.deep.absent:make")
    world.load().__spec__.submodule_search_locations = [world.root / "fakelib"]
    report = world.apply()
    assert (report["fakelib-bug"].state, report["fakelib-lost"].state) == ("pending", "failed")
    assert world.load("fakelib.deep.later").make() == ["bug"]


def test_apply_is_idempotent_and_works_again_after_revert(world):
    world.patch("bug")
    for _ in range(2):
        world.apply()
        world.apply()
        assert world.load().add(3, 2) == FIXED
        world.revert()
        assert world.load().add(3, 2) == [1]


def test_revert_before_import_leaves_no_hook(world):
    world.patch("bug")
    finders = list(sys.meta_path)
    world.apply()
    world.revert()
    assert sys.meta_path == finders
    assert world.load().add(3, 2) == [1]


def test_reload_patches_the_new_code_and_keeps_the_old_patched(world):
    world.patch("bug", "fakelib.maths:add", "fakelib.maths:Counter.count")
    world.apply()
    library = world.load()
    maths = importlib.reload(library.maths)
    assert maths.Counter is not library.Counter
    assert maths.add(3, 2) == library.add(3, 2) == FIXED
    assert maths.Counter().count() == library.Counter().count() == ["count", "bug"]
    importlib.reload(library)
    assert library.add(3, 2) == FIXED
    world.revert()
    assert maths.add(3, 2) == library.add(3, 2) == [1]


def test_a_library_dropped_from_sys_modules_is_patched_when_it_returns(world):
    world.patch("bug")
    world.apply()
    world.load()
    del sys.modules["fakelib"], sys.modules["fakelib.maths"]
    assert world.load().add(3, 2) == FIXED


def test_a_patch_waits_whole_for_its_last_module(world):
    world.write("fakelib/late.py", "def f(): return []")
    world.patch("bug", "fakelib.maths:add", "fakelib.late:f")
    world.apply()
    assert world.load().add(3, 2) == [1]
    assert world.entry("bug").state == "pending"
    assert world.load("fakelib.late").f() == ["bug"]
    assert world.load().add(3, 2) == FIXED


def test_an_optional_module_is_patched_when_it_comes(world):
    world.write("fakelib/late.py", "def f(): return []")
    code = "patch.wrap('fakelib.late:f', optional=True)(lambda original: ['late'])"
    world.patch("bug", "fakelib.maths:add", code=code)
    world.apply()
    world.load()
    assert world.entry("bug").state == "applied"
    assert world.load("fakelib.late").f() == ["late"]


AROUND = """
@patch.around_import("fakelib")
def lend():
    import builtins
    builtins.fake_loan = 7
    yield
    del builtins.fake_loan
"""


def test_around_import_brackets_the_body_even_when_it_raises(world):
    import builtins

    world.patch("bug", code=AROUND)
    world.apply()
    world.write("fakelib/__init__.py", "__version__ = '1.5'\nraise KeyError(fake_loan)")
    with pytest.raises(KeyError, match="7"):
        world.load()
    assert not hasattr(builtins, "fake_loan")
    assert world.entry("bug").state == "pending"
    world.write("fakelib/__init__.py", "__version__ = '1.5'\nloan = fake_loan")
    assert world.load().loan == 7
    assert world.entry("bug").state == "applied"


def test_around_import_is_not_needed_once_the_import_has_worked(world):
    world.patch("bug", code=AROUND)
    world.load()
    assert world.apply()["fakelib-bug"].state == "not-needed"


def test_the_module_keeps_its_own_loader(world):
    world.patch("bug")
    world.apply()
    for module in (world.load(), world.load("fakelib.maths")):
        assert type(module.__loader__) is importlib.machinery.SourceFileLoader
        assert module.__spec__.loader is module.__loader__


def test_a_patched_function_looks_and_pickles_as_before(world):
    world.patch("bug")
    world.apply()
    add = world.load().add
    assert type(add) is type(lambda: None)
    assert (add.__name__, add.__doc__) == ("add", "Adds, wrongly.")
    assert pickle.loads(pickle.dumps(add)) is add


@pytest.mark.parametrize("wrapt_first", [True, False])
def test_wrapts_import_hooks_still_run(world, monkeypatch, wrapt_first):
    monkeypatch.setattr(wrapt.importer, "_post_import_hooks", {})
    monkeypatch.setattr(wrapt.importer, "_post_import_hooks_init", True)
    seen = []
    world.patch("bug")
    world.apply()
    wrapt.register_post_import_hook(seen.append, "fakelib")
    sys.meta_path.insert(0 if wrapt_first else 1, wrapt.importer.ImportHookFinder())
    library = world.load()
    assert library.add(3, 2) == FIXED
    assert seen == [library]


def test_eight_threads_importing_and_applying_all_get_the_fix_once(world):
    world.patch("bug")
    world.write("fakelib/slow.py", "import time; time.sleep(0.05)")
    with open(str(world.root / "fakelib/__init__.py"), "a") as source:
        source.write("import fakelib.slow\n")
    start, results = threading.Barrier(8), []
    world.session  # noqa: B018

    def work(imports_first):
        start.wait()
        if imports_first:
            world.load()
        world.apply()
        results.append(world.load().add(3, 2))

    threads = [threading.Thread(target=work, args=[n % 2], daemon=True) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert results == [FIXED] * 8


def test_apply_catches_an_import_that_another_thread_has_begun(world):
    world.patch("bug")
    world.write("fakesignal.py", "import threading; begun = threading.Event()")
    with open(str(world.root / "fakelib/__init__.py"), "a") as source:
        source.write("import fakesignal, time; fakesignal.begun.set(); time.sleep(0.2)\n")
    begun = world.load("fakesignal").begun
    importer = threading.Thread(target=world.load)
    importer.start()
    begun.wait(60)
    world.apply()
    importer.join()
    assert sys.modules["fakelib"].add(3, 2) == FIXED
