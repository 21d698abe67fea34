//! The attribute of `tapeworks-tensor-core`, which re-exports it.

use proc_macro::TokenStream;
use quote::ToTokens;
use syn::parse::Nothing;
use syn::{Attribute, Block, ImplItem, Item, Signature, TraitItem, Visibility, parse_macro_input, parse_quote};

/// Attributes a function's errors, nodes and memory to the line that called it.
///
/// It adds `#[track_caller]` and begins the body with `tensor_core::call::Call::enter`, so it also covers what happens
/// in closures and private functions. On an `impl` block it applies to each public method that gives a `Result`, and on a
/// trait to each provided one.
#[proc_macro_attribute]
pub fn located(arguments: TokenStream, item: TokenStream) -> TokenStream {
    parse_macro_input!(arguments as Nothing);
    let mut item = parse_macro_input!(item as Item);
    match &mut item {
        Item::Fn(function) => locate(&mut function.attrs, &mut function.block),
        Item::Impl(block) => {
            for item in &mut block.items {
                if let ImplItem::Fn(method) = item
                    && (block.trait_.is_some() || matches!(method.vis, Visibility::Public(_)))
                    && gives_result(&method.sig)
                {
                    locate(&mut method.attrs, &mut method.block);
                }
            }
        }
        Item::Trait(definition) => {
            for item in &mut definition.items {
                if let TraitItem::Fn(method) = item
                    && let Some(body) = &mut method.default
                    && gives_result(&method.sig)
                {
                    locate(&mut method.attrs, body);
                }
            }
        }
        other => {
            let error = syn::Error::new_spanned(other, "`located` goes on a function, an `impl` block or a trait");
            return error.into_compile_error().into();
        }
    }
    item.into_token_stream().into()
}

fn gives_result(signature: &Signature) -> bool {
    signature.output.to_token_stream().to_string().contains("Result")
}

fn locate(attributes: &mut Vec<Attribute>, body: &mut Block) {
    attributes.push(parse_quote!(#[track_caller]));
    body.stmts.insert(0, parse_quote!(let _call = ::tensor_core::call::Call::enter();));
}
