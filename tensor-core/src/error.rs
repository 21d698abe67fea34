//! The one error type of every Tapeworks crate.

use std::fmt;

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
    /// A passed budget or a failed allocation.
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
}

/// An error whose message names the op or file, the broken rule and what was received.
pub struct Error(Box<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    cause: Cause,
}

impl Error {
    /// Wraps a message, or an error of another type.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<Cause>) -> Self {
        let cause = cause.into();
        Self(Box::new(Details { kind, message: cause.to_string(), cause }))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// For [`bail!`](crate::bail). With the formatting out of line, a check costs its caller little more than a branch.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn formatted(kind: ErrorKind, message: fmt::Arguments) -> Self {
        Self::new(kind, message.to_string())
    }

    /// The error that was given to [`Error::new`], if it is an `E`.
    pub fn downcast_ref<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.0.cause.downcast_ref()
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
}

/// [`Error::context`] for results.
pub trait Context<T> {
    /// Puts `place` in front of the message of an error.
    fn context(self, place: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    #[inline]
    fn context(self, place: impl fmt::Display) -> Result<T> {
        self.map_err(|error| error.into().context(place))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints its error with `Debug`, so that too shows the message.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.cause.source()
    }
}

impl From<std::io::Error> for Error {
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
