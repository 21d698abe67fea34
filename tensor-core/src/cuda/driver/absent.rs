//! The driver of a build without the `cuda` feature. No device opens, so none of these types has a value.

use super::kernels::Product;
use super::{Pool, Properties};
use crate::{Result, bail};

const ADVICE: &str = "this program was built without CUDA; turn on the feature `cuda` of a Tapeworks crate";

#[derive(Clone, Copy)]
pub(crate) enum Gpu {}
pub(super) enum Allocation {}
pub(super) enum Module {}
pub(super) enum Function {}
pub(super) enum Compiler {}

impl Compiler {
    pub(super) fn any() -> Result<&'static Self> {
        bail!(Device, "{ADVICE}")
    }

    pub(super) fn compile(&self, _: &str, _: u32, _: &[&str]) -> Result<Vec<u8>> {
        match *self {}
    }
}

impl Gpu {
    pub(crate) fn open(_: usize) -> Result<Self> {
        bail!(Device, "{ADVICE}")
    }

    pub(super) fn properties(self) -> &'static Properties {
        match self {}
    }

    pub(crate) fn synchronize(self) -> Result<()> {
        match self {}
    }

    pub(crate) fn pool(self) -> Result<Pool> {
        match self {}
    }

    pub(super) fn trim(self) -> Result<()> {
        match self {}
    }

    pub(super) fn allocate(self, _: usize) -> Result<Allocation> {
        match self {}
    }

    pub(super) fn allow_tf32(self, _: bool) {
        match self {}
    }

    pub(super) fn multiply(self, _: &Product) -> Result<()> {
        match self {}
    }
}

impl Allocation {
    pub(super) fn address(&self) -> u64 {
        match *self {}
    }

    pub(super) fn write(&mut self, _: &[u8]) -> Result<()> {
        match *self {}
    }

    pub(super) fn read(&self, _: usize, _: &mut [u8]) -> Result<()> {
        match *self {}
    }
}

impl Module {
    pub(super) fn new(gpu: Gpu, _: &str) -> Result<Self> {
        match gpu {}
    }

    pub(super) fn function(&self, _: &str) -> Result<Function> {
        match *self {}
    }
}

impl Function {
    pub(super) fn launch<'a>(&self, _: [[u32; 3]; 2], _: u32, _: impl Iterator<Item = &'a [u8]>) -> Result<()> {
        match *self {}
    }
}
