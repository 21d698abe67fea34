//! The one error type of every Tapeworks crate.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;

use crate::call::{self, Line};

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// What went wrong, for programs. [`Error`]'s message is for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Shapes that do not fit together, or an axis that does not exist.
    Shape,
    /// A dtype that the op does not take, or two that differ.
    DType,
    /// Tensors on different devices, or a device for which the op has no kernel.
    Device,
    /// An index outside its axis.
    Index,
    /// An option or a value that breaks the op's rule.
    Argument,
    /// A size past a stated limit.
    Limit,
    /// An exceeded budget or a failed allocation.
    OutOfMemory,
    /// A computation that broke down: a singular matrix, drift, no convergence, a NaN.
    Numerical,
    /// A misuse of a tape, such as a second backward pass or `Var`s from two tapes.
    Tape,
    /// A gradient that is missing, unexpected or misshapen.
    Gradient,
    /// A gradient, leak or reference check that did not pass.
    Check,
    /// A failure of the operating system to read or write.
    Io,
    /// A file that is damaged, or in a form that is not supported.
    Format,
    /// Work that its caller has [stopped](crate::cpu::parallel::interruptible).
    Interrupted,
}

/// An error whose message names the op or file, the broken rule and what was received.
///
/// `Display` gives that message. `Debug`, which `main` prints, adds the line of the user's program, and a backtrace if
/// `RUST_BACKTRACE` asks for one. The line is also the error's `source`, so that reporters such as `anyhow` show it.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    origin: Origin,
    backtrace: Backtrace,
}

/// Where an error came from. It prints as one fact a line.
#[derive(Debug)]
struct Origin {
    line: Line,
    notes: Vec<String>,
    cause: Cause,
}

impl Error {
    /// Wraps a message, or an error of another type.
    #[cold]
    #[track_caller]
    pub fn new(kind: ErrorKind, cause: impl Into<Cause>) -> Self {
        let (cause, line) = (cause.into(), call::line());
        let earlier = call::line_before(line).map(|earlier| format!("after {earlier}"));
        let name = call::last_name().map(|name| format!("after the use of `{name}`"));
        let (message, notes) = (cause.to_string(), earlier.into_iter().chain(name).collect());
        Self(Box::new(Details {
            kind,
            message,
            origin: Origin { line, notes, cause },
            backtrace: Backtrace::capture(),
        }))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The line of the user's program that failed. For a backward pass, it is the line that recorded the failing op.
    pub fn line(&self) -> Line {
        self.0.origin.line
    }

    /// For [`bail!`](crate::bail). With the formatting out of line, a check costs its caller little more than a branch.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    #[track_caller]
    pub fn formatted(kind: ErrorKind, message: fmt::Arguments) -> Self {
        Self::new(kind, message.to_string())
    }

    /// The error that was given to [`Error::new`], if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.origin.cause.downcast_ref()
    }

    /// Puts `place` (an op, a layer, a file) in front of the message, unless it is there already.
    #[cold]
    #[inline(never)]
    #[must_use]
    pub fn context(mut self, place: impl fmt::Display) -> Self {
        let prefix = format!("{place}: ");
        if !self.0.message.starts_with(&prefix) {
            self.0.message.insert_str(0, &prefix);
        }
        self
    }

    /// Says that the error came from the layer at `position` of a container. If that layer is a container itself, the two
    /// positions join into a path, as in `layer 2.0: `.
    #[cold]
    #[must_use]
    pub fn in_layer(mut self, position: usize, is_container: bool) -> Self {
        const LAYER: &str = "layer ";
        self.0.message = match self.0.message.strip_prefix(LAYER).filter(|_| is_container) {
            Some(path) => format!("{LAYER}{position}.{path}"),
            None => format!("{LAYER}{position}: {}", self.0.message),
        };
        self
    }

    /// Moves the error to the line that asked for the work, if that was done later, as a backward pass is.
    #[cold]
    #[must_use]
    pub fn at(mut self, line: Line) -> Self {
        self.0.origin.line = line;
        self
    }

    /// Adds a line to what `Debug` shows below the message.
    #[cold]
    #[must_use]
    pub fn note(mut self, note: impl fmt::Display) -> Self {
        self.0.origin.notes.push(note.to_string());
        self
    }
}

/// [`Error::context`] for results.
pub trait Context<T> {
    /// Puts `place` in front of the message of an error.
    fn context(self, place: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    #[inline]
    #[track_caller]
    fn context(self, place: impl fmt::Display) -> Result<T> {
        // A closure would hide the caller from the conversion.
        match self {
            Ok(value) => Ok(value),
            Err(error) => Err(error.into().context(place)),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, origin, backtrace, .. } = &*self.0;
        f.write_str(message)?;
        origin.to_string().lines().try_for_each(|fact| write!(f, "\n    {fact}"))?;
        if backtrace.status() == BacktraceStatus::Captured {
            write!(f, "\n\nBacktrace:\n{backtrace}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&self.0.origin)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {}", self.line)?;
        self.notes.iter().try_for_each(|note| write!(f, "\n{note}"))
    }
}

impl std::error::Error for Origin {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

impl From<std::io::Error> for Error {
    #[track_caller]
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::{InvalidData, OutOfMemory, UnexpectedEof};
        let kind = match error.kind() {
            InvalidData | UnexpectedEof => ErrorKind::Format,
            OutOfMemory => ErrorKind::OutOfMemory,
            _ => ErrorKind::Io,
        };
        Self::new(kind, error)
    }
}

/// Returns an [`Error`] of the given [`ErrorKind`] with a formatted message.
#[macro_export]
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return ::std::result::Result::Err($crate::Error::formatted($crate::ErrorKind::$kind, ::std::format_args!($($message)+)))
    };
}

/// Returns an [`Error`] of the given [`ErrorKind`] unless the condition holds.
///
/// ```
/// fn check(scale: f64) -> tensor_core::Result<()> {
///     tensor_core::ensure!(scale > 0.0, Argument, "the scale must be positive, got {scale}");
///     Ok(())
/// }
/// assert!(check(f64::NAN).is_err());
/// ```
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($kind, $($message)+);
        }
    }};
}
