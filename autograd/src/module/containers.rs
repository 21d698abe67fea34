//! [`Module`] for params, containers and plain fields. Sequences and tuples number their items from 0.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensor_core::{DType, Device, Shape};

use super::{Module, Param, visit_child, visit_prefixed};

impl Module for Param {
    fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
        visitor("", self);
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
        self.iter().for_each(|module| module.visit(visitor));
    }
}

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
        self.iter().enumerate().for_each(|(index, module)| visit_child(&index.to_string(), module, visitor));
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
        self[..].visit(visitor);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
        self[..].visit(visitor);
    }
}

impl<M: Module> Module for BTreeMap<String, M> {
    fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
        self.iter().for_each(|(name, module)| visit_child(name, module, visitor));
    }
}

macro_rules! pointers {
    ($($pointer:ty),+) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
                M::visit(self, visitor);
            }
        }
    )+};
}

pointers!(&M, Box<M>, Arc<M>);

macro_rules! tuples {
    ($(($($index:tt $type:ident),+))+) => {$(
        impl<$($type: Module),+> Module for ($($type,)+) {
            fn visit(&self, visitor: &mut dyn FnMut(&str, &Param)) {
                // A tuple mostly just hands several models to an optimiser, so errors should not show its indices.
                $(visit_prefixed(stringify!($index), &self.$index, visitor);)+
            }
        }
    )+};
}

tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D) (0 A, 1 B, 2 C, 3 D, 4 E) (0 A, 1 B, 2 C, 3 D, 4 E, 5 F));

macro_rules! without_params {
    ($($type:ty),+) => {$(
        impl Module for $type {
            fn visit(&self, _: &mut dyn FnMut(&str, &Param)) {}
        }
    )+};
}

// `Tensor` is left out on purpose: as a field it would silently be neither trained nor saved.
without_params!((), bool, u8, u32, u64, usize, i32, i64, isize, f32, f64, String, DType, Device, Shape);
