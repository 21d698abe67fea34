//! Adding a sparse gradient in place.
//!
//! A loop that reads one row at a time through a transpose or a reshape makes a view for each row. A dense gradient for
//! each view would make the pass quadratic, so the row is added to the gradient of what was viewed: that is rearranged
//! like the view, added to, and arranged back, and no step copies.

use tensor_core::{Result, Tensor};

use super::engine::Pass;
use crate::tape::{Link, Role, Signature};
use crate::{Rearrangement, Var};

/// How many views in a row are looked through. Without a limit, reads along a chain of views would be quadratic.
const MOST_VIEWS: usize = 8;

/// The output of an op that rearranged `source`.
struct View {
    link: Link,
    source: Link,
    rearrangement: Rearrangement,
}

impl<'t> Pass<'t> {
    /// Calls `add` on the cotangent so far of `link`, or of the value that it views. It gives the sum and the link that it
    /// belongs to.
    pub(super) fn add_in_place(
        &mut self,
        link: Link,
        add: impl FnOnce(Var<'t>) -> Result<Var<'t>>,
    ) -> Result<(Link, Var<'t>)> {
        let (mut views, mut base) = (Vec::new(), link);
        let mut total = loop {
            if let Some(total) = self.take_total(base) {
                break total;
            }
            let Some(view) = self.view(base).filter(|_| views.len() < MOST_VIEWS) else { break self.zeros(base)? };
            base = view.source;
            views.push(view);
        };
        let storage = total.value.storage_id();
        for view in views.iter().rev() {
            total = view.rearrangement.apply(total, &self.signature(view.link).shape)?;
        }
        total = add(total)?;
        // If a step has copied, the sum stays on the view, so that further reads need no copy. The view's backward pass
        // then hands it to the source.
        if total.value.storage_id() != storage || !self.signature(link).matches(&total.value) {
            return Ok((link, total));
        }
        for view in views {
            total = view.rearrangement.undo(total, &self.signature(view.source).shape)?;
        }
        Ok((base, total))
    }

    pub(super) fn zeros(&self, link: Link) -> Result<Var<'t>> {
        let Signature { shape, dtype, device } = self.signature(link);
        Ok(self.tape.constant(Tensor::zeros_on(shape, dtype, device)?))
    }

    /// What `link` is a view of, unless its own cotangent is asked for.
    fn view(&self, link: Link) -> Option<View> {
        let graph = self.tape.graph.borrow();
        let node = &graph[link.node()];
        let (Role::Op { record: Some(record), .. }, &[Some(source)]) = (&node.role, &node.inputs[..]) else {
            return None;
        };
        let rearrangement = record.rearrangement()?;
        (!self.is_target(link) && self.wants(&graph, source)).then_some(View { link, source, rearrangement })
    }

    fn signature(&self, link: Link) -> Signature {
        self.tape.graph.borrow().signature(link).clone()
    }
}
