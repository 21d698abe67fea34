//! Which line of the user's program is running.
//!
//! Errors, the nodes of a tape and the leak check all name that line. A release build has no line tables, so the line
//! comes from `#[track_caller]`: each public function [enters](Call::enter) a call, usually through
//! [`#[located]`](crate::located), and everything that happens until it returns is attributed to its caller.
//!
//! Calls nest. The innermost one that was not made by Tapeworks itself counts, so an error in the user's own layer names
//! its line there, and an error in a built-in layer names the line that ran the model.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::Location;
use std::path::{Path, is_separator};
use std::ptr;
use std::sync::{Arc, LazyLock};

/// A place in the source.
pub type Line = &'static Location<'static>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct State {
    line: Option<Line>,
    /// Whether the calls within keep this line, whoever makes them.
    is_pinned: bool,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State { line: None, is_pinned: false }) };
    /// The last line outside Tapeworks that called it, and the last before that in another crate.
    static LAST_LINE: Cell<Option<Line>> = const { Cell::new(None) };
    static LAST_LINE_OF_OTHER_CRATE: Cell<Option<Line>> = const { Cell::new(None) };
    static LAST_NAME: RefCell<Option<Arc<str>>> = const { RefCell::new(None) };
}

/// A call in progress on this thread. It ends when this is dropped.
#[derive(Debug)]
#[must_use = "the call ends when this is dropped"]
pub struct Call {
    /// What to go back to, if this call changed anything.
    outer: Option<State>,
    stays_on_its_thread: PhantomData<*const ()>,
}

impl Call {
    /// Begins a call from the caller of the `#[track_caller]` function that this is in.
    #[inline(always)]
    #[track_caller]
    pub fn enter() -> Self {
        let (outer, caller) = (STATE.get(), Location::caller());
        if outer.is_pinned || outer.line.is_some_and(|line| ptr::eq(line, caller)) {
            return Self { outer: None, stays_on_its_thread: PhantomData };
        }
        Self::begin_from(caller)
    }

    /// Out of line, since every public function has a copy of [`Call::enter`].
    #[inline(never)]
    fn begin_from(caller: Line) -> Self {
        Self::resume(choose(STATE.get().line, caller))
    }

    /// Begins a call as if from `line`, for work that was asked for there and is done later, as by an iterator.
    pub fn resume(line: Line) -> Self {
        Self::begin(State { line: Some(line), is_pinned: false })
    }

    /// Begins a call in which everything is attributed to `line`, as the work of an op is to the line that applied it.
    #[inline]
    pub fn pin(line: Line) -> Self {
        Self::begin(State { line: Some(line), is_pinned: true })
    }

    /// Lifts a [pin](Call::pin), so that the user's code that runs now is named again.
    pub fn unpin() -> Self {
        Self::begin(State { is_pinned: false, ..STATE.get() })
    }

    /// Installs a [`state`], such as another thread's, so that a worker's errors name the line that started its loop.
    #[inline(always)]
    pub(crate) fn begin(state: State) -> Self {
        Self { outer: Some(STATE.replace(state)), stays_on_its_thread: PhantomData }
    }
}

impl Drop for Call {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(outer) = self.outer {
            STATE.set(outer);
        }
    }
}

pub(crate) fn state() -> State {
    STATE.get()
}

/// The user's line that is running.
#[inline]
#[track_caller]
pub fn line() -> Line {
    let (state, caller) = (STATE.get(), Location::caller());
    match state.line {
        Some(line) if state.is_pinned || ptr::eq(line, caller) => line,
        outer => choose(outer, caller),
    }
}

/// Notes the name of the last param that this thread has read. Errors show it, since one line of a model serves all of its
/// blocks.
pub fn set_last_name(name: Option<Arc<str>>) {
    // A tape may be dropped while its thread ends.
    _ = LAST_NAME.try_with(|last| last.replace(name));
}

pub(crate) fn last_name() -> Option<Arc<str>> {
    LAST_NAME.try_with(|last| last.borrow().clone()).ok().flatten()
}

/// If `line` may be in a crate that does not pass on its caller, the last line outside that crate that called Tapeworks.
pub(crate) fn line_before(line: Line) -> Option<Line> {
    let is_program = crate_of(line).is_none_or(str::is_empty) || line.file().ends_with("main.rs");
    let earlier = [LAST_LINE.get(), LAST_LINE_OF_OTHER_CRATE.get()].into_iter().flatten();
    // Cargo gives absolute paths to dependencies from outside the workspace.
    let mut earlier = earlier.filter(|last| crate_of(last) != crate_of(line) && Path::new(last.file()).is_relative());
    earlier.next().filter(|_| !is_program)
}

/// The line to report for a call by `caller`: that one, unless it is library code within a call from `outer`.
#[inline]
fn choose(outer: Option<Line>, caller: Line) -> Line {
    if LAST_LINE.get().is_some_and(|last| last.file().as_ptr() == caller.file().as_ptr()) {
        LAST_LINE.set(Some(caller));
        return caller;
    }
    choose_in_other_file(outer, caller)
}

#[inline(never)]
fn choose_in_other_file(outer: Option<Line>, caller: Line) -> Line {
    if is_library(caller.file()) {
        return outer.unwrap_or(caller);
    }
    if let Some(last) = LAST_LINE.replace(Some(caller)).filter(|last| crate_of(last) != crate_of(caller)) {
        LAST_LINE_OF_OTHER_CRATE.set(Some(last));
    }
    caller
}

/// What precedes the `src` in a line's path. A test or an example has none.
fn crate_of(line: Line) -> Option<&'static str> {
    line.file().rsplit_once("src").map(|(folder, _)| folder)
}

/// Whether `file` is of Tapeworks, or of the standard library calling a function that was passed by name.
fn is_library(file: &str) -> bool {
    /// The folder in which Tapeworks' crates lie side by side: a checkout, or a registry's sources.
    static CRATES: LazyLock<&str> =
        LazyLock::new(|| Path::new(file!()).ancestors().nth(3).and_then(Path::to_str).unwrap_or_default());
    let in_crates = file.strip_prefix(*CRATES).map(|path| path.trim_start_matches(is_separator));
    in_crates.is_some_and(|path| path.split(is_separator).nth(1) == Some("src"))
        || file.rsplit(is_separator).take(4).eq(["function.rs", "ops", "src", "core"])
}
