//! How many inputs or outputs an op has, as a type, so that op authors write plain tensors, arrays and vectors.

use std::{array, slice};

/// One value for each input or output: `T`, `[T; N]` or `Vec<T>`.
pub type Each<A, T> = <A as Arity>::Each<T>;

/// A value for some of them: `T`, `[Option<T>; N]` or `Vec<Option<T>>`.
pub type Maybe<A, T> = <A as Arity>::Maybe<T>;

/// Exactly one.
#[derive(Debug)]
pub enum One {}

/// Exactly `N`.
#[derive(Debug)]
pub enum Fixed<const N: usize> {}

/// A number that is known only at run time.
#[derive(Debug)]
pub enum Many {}

/// It is not exported, which seals [`Arity`].
pub trait Sealed {}

impl Sealed for One {}
impl<const N: usize> Sealed for Fixed<N> {}
impl Sealed for Many {}

/// [`One`], [`Fixed<N>`] or [`Many`].
pub trait Arity: Sealed + 'static {
    /// See [`Each`].
    type Each<T>;
    /// See [`Maybe`].
    type Maybe<T>;

    #[doc(hidden)]
    fn as_slice<T>(each: &Self::Each<T>) -> &[T];

    #[doc(hidden)]
    fn as_mut_slice<T>(each: &mut Self::Each<T>) -> &mut [T];
    #[doc(hidden)]
    fn map<T, U>(each: Self::Each<T>, function: impl FnMut(T) -> U) -> Self::Each<U>;
    #[doc(hidden)]
    fn map_mut<T, U>(each: &mut Self::Each<T>, function: impl FnMut(&mut T) -> U) -> Self::Each<U>;
    #[doc(hidden)]
    fn map_maybe<T, U>(maybe: Self::Maybe<T>, function: impl FnMut(T) -> U) -> Self::Maybe<U>;
    /// `count` only matters to [`Many`].
    #[doc(hidden)]
    fn collect<T>(count: usize, value: impl FnMut() -> T) -> Self::Each<T>;
    /// At least one of the `count` values must be present.
    #[doc(hidden)]
    fn collect_maybe<T>(count: usize, value: impl FnMut(usize) -> Option<T>) -> Self::Maybe<T>;
    #[doc(hidden)]
    fn iterate_maybe<T>(maybe: Self::Maybe<T>) -> impl ExactSizeIterator<Item = Option<T>>;
}

impl Arity for One {
    type Each<T> = T;
    type Maybe<T> = T;

    #[inline]
    fn as_slice<T>(each: &T) -> &[T] {
        slice::from_ref(each)
    }

    fn as_mut_slice<T>(each: &mut T) -> &mut [T] {
        slice::from_mut(each)
    }

    #[inline]
    fn map<T, U>(each: T, mut function: impl FnMut(T) -> U) -> U {
        function(each)
    }

    #[inline]
    fn map_mut<T, U>(each: &mut T, mut function: impl FnMut(&mut T) -> U) -> U {
        function(each)
    }

    #[inline]
    fn map_maybe<T, U>(maybe: T, mut function: impl FnMut(T) -> U) -> U {
        function(maybe)
    }

    fn collect<T>(_: usize, mut value: impl FnMut() -> T) -> T {
        value()
    }

    #[inline]
    fn collect_maybe<T>(_: usize, mut value: impl FnMut(usize) -> Option<T>) -> T {
        value(0).expect("the only value is present")
    }

    #[inline]
    fn iterate_maybe<T>(maybe: T) -> impl ExactSizeIterator<Item = Option<T>> {
        std::iter::once(Some(maybe))
    }
}

impl<const N: usize> Arity for Fixed<N> {
    type Each<T> = [T; N];
    type Maybe<T> = [Option<T>; N];

    #[inline]
    fn as_slice<T>(each: &[T; N]) -> &[T] {
        each
    }

    fn as_mut_slice<T>(each: &mut [T; N]) -> &mut [T] {
        each
    }

    #[inline]
    fn map<T, U>(each: [T; N], function: impl FnMut(T) -> U) -> [U; N] {
        each.map(function)
    }

    #[inline]
    fn map_mut<T, U>(each: &mut [T; N], function: impl FnMut(&mut T) -> U) -> [U; N] {
        each.each_mut().map(function)
    }

    #[inline]
    fn map_maybe<T, U>(mut maybe: [Option<T>; N], mut function: impl FnMut(T) -> U) -> [Option<U>; N] {
        array::from_fn(|index| maybe[index].take().map(&mut function))
    }

    fn collect<T>(_: usize, mut value: impl FnMut() -> T) -> [T; N] {
        array::from_fn(|_| value())
    }

    #[inline]
    fn collect_maybe<T>(_: usize, value: impl FnMut(usize) -> Option<T>) -> [Option<T>; N] {
        array::from_fn(value)
    }

    #[inline]
    fn iterate_maybe<T>(maybe: [Option<T>; N]) -> impl ExactSizeIterator<Item = Option<T>> {
        maybe.into_iter()
    }
}

impl Arity for Many {
    type Each<T> = Vec<T>;
    type Maybe<T> = Vec<Option<T>>;

    fn as_slice<T>(each: &Vec<T>) -> &[T] {
        each
    }

    fn as_mut_slice<T>(each: &mut Vec<T>) -> &mut [T] {
        each
    }

    fn map<T, U>(each: Vec<T>, function: impl FnMut(T) -> U) -> Vec<U> {
        each.into_iter().map(function).collect()
    }

    fn map_mut<T, U>(each: &mut Vec<T>, function: impl FnMut(&mut T) -> U) -> Vec<U> {
        each.iter_mut().map(function).collect()
    }

    fn map_maybe<T, U>(maybe: Vec<Option<T>>, mut function: impl FnMut(T) -> U) -> Vec<Option<U>> {
        maybe.into_iter().map(|value| value.map(&mut function)).collect()
    }

    fn collect<T>(count: usize, value: impl FnMut() -> T) -> Vec<T> {
        std::iter::repeat_with(value).take(count).collect()
    }

    fn collect_maybe<T>(count: usize, value: impl FnMut(usize) -> Option<T>) -> Vec<Option<T>> {
        (0..count).map(value).collect()
    }

    fn iterate_maybe<T>(maybe: Vec<Option<T>>) -> impl ExactSizeIterator<Item = Option<T>> {
        maybe.into_iter()
    }
}
