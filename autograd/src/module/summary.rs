//! A module as a tree of its params.

use std::collections::HashMap;
use std::fmt;

use super::{Module, Param};

/// What [`Module::summary`] gives. It prints as a tree, with the totals of each branch.
///
/// ```text
///             shape   dtype  elements  bytes
/// 0                                40    160
/// ├─ weight   [8, 4]  f32          32    128  frozen
/// └─ bias     [8]     f32           8     32
/// 40 elements in params, of which 8 are trained; 160 bytes with the buffers
/// ```
#[derive(Clone)]
pub struct Summary(Branch);

#[derive(Clone, Default)]
struct Branch {
    name: String,
    /// The shape, the dtype and a remark, if a param has this name.
    param: [String; 3],
    /// Of this and all below it. A tied param counts under its first name.
    totals: Totals,
    children: Vec<Branch>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    elements: usize,
    in_params: usize,
    trained: usize,
    bytes: usize,
}

impl Summary {
    pub(super) fn of(module: &(impl Module + ?Sized)) -> Self {
        let (mut root, mut first_names) = (Branch::default(), HashMap::new());
        module.visit(&mut |name, param| {
            let tied_to = first_names.get(&param.id()).cloned();
            first_names.entry(param.id()).or_insert_with(|| name.to_owned());
            root.insert(name, param, tied_to);
        });
        Self(root)
    }
}

impl Branch {
    fn insert(&mut self, name: &str, param: &Param, tied_to: Option<String>) {
        let value = param.value();
        let elements = if tied_to.is_some() { 0 } else { value.len() };
        let count = |totals: &mut Totals| {
            totals.elements += elements;
            totals.in_params += if param.is_buffer() { 0 } else { elements };
            totals.trained += if param.is_trainable() { elements } else { 0 };
            totals.bytes += elements * value.dtype().size();
        };
        count(&mut self.totals);
        let leaf = name.split('.').fold(self, |branch, name| {
            if branch.children.last().is_none_or(|last| last.name != name) {
                branch.children.push(Self { name: name.to_owned(), ..Self::default() });
            }
            let child = branch.children.last_mut().expect("there is one now");
            count(&mut child.totals);
            child
        });
        let remarks = [
            param.is_buffer().then(|| "buffer".to_owned()),
            (!param.is_buffer() && !param.is_trainable()).then(|| "frozen".to_owned()),
            value.is_cuda().then(|| format!("on {}", value.device())),
            tied_to.map(|first| format!("tied to {first}")),
        ];
        let remarks: Vec<String> = remarks.into_iter().flatten().collect();
        leaf.param = [value.shape().to_string(), value.dtype().to_string(), remarks.join(", ")];
    }

    /// Adds a row for this branch after `stem`, and those of its children after `indent`.
    fn list(&self, stem: &str, indent: &str, rows: &mut Vec<[String; 6]>) {
        let ([shape, dtype, remarks], Totals { elements, bytes, .. }) = (self.param.clone(), self.totals);
        rows.push([format!("{stem}{}", self.name), shape, dtype, elements.to_string(), bytes.to_string(), remarks]);
        for (index, child) in self.children.iter().enumerate() {
            let (stem, below) = if index + 1 < self.children.len() { ("├─ ", "│  ") } else { ("└─ ", "   ") };
            child.list(&format!("{indent}{stem}"), &format!("{indent}{below}"), rows);
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = vec![["", "shape", "dtype", "elements", "bytes", ""].map(String::from)];
        self.0.children.iter().for_each(|child| child.list("", "", &mut rows));
        let [a, b, c, d, e] =
            std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
        for [name, shape, dtype, elements, bytes, remarks] in rows {
            let row = format!("{name:a$}  {shape:b$}  {dtype:c$}  {elements:>d$}  {bytes:>e$}  {remarks}");
            writeln!(f, "{}", row.trim_end())?;
        }
        let Totals { in_params, trained, bytes, .. } = self.0.totals;
        write!(f, "{in_params} elements in params, of which {trained} are trained; {bytes} bytes with the buffers")
    }
}

impl fmt::Debug for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
