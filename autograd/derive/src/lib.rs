//! The derives of `tapeworks-autograd`, which re-exports and documents them.

use proc_macro::TokenStream;
use proc_macro2::TokenStream as Tokens;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Field, Fields, Ident, LitStr, Member, Path, parse_macro_input, parse_quote};

/// Implements `Saved` by visiting every field. `#[saved(skip)]` leaves out a field that holds no tensor.
#[proc_macro_derive(Saved, attributes(saved))]
pub fn derive_saved(input: TokenStream) -> TokenStream {
    let visitor = format_ident!("visitor");
    let shared = Method {
        signature: quote!(fn visit(&self, #visitor: &mut dyn ::core::ops::FnMut(&::autograd::Tensor))),
        visit: &|field, _| quote_spanned!(field.span() => ::autograd::Saved::visit(#field, #visitor);),
    };
    let exclusive = Method {
        signature: quote!(fn visit_mut(&mut self, #visitor: &mut dyn ::core::ops::FnMut(&mut ::autograd::Tensor))),
        visit: &|field, _| quote_spanned!(field.span() => ::autograd::Saved::visit_mut(#field, #visitor);),
    };
    derive(parse_macro_input!(input), parse_quote!(::autograd::Saved), "saved", &[shared, exclusive])
}

/// Implements `Module` by visiting every field under its name.
///
/// `#[module(skip)]` leaves out a field that holds no param, `#[module(rename = "…")]` gives it another name, and
/// `#[module(flatten)]` adds no name of its own.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    let visitor = format_ident!("visitor");
    let method = Method {
        signature: quote!(fn visit(&self, #visitor: &mut dyn ::core::ops::FnMut(&str, &::autograd::Param))),
        visit: &|field, name| quote_spanned!(field.span() => ::autograd::visit_child(#name, #field, #visitor);),
    };
    derive(parse_macro_input!(input), parse_quote!(::autograd::Module), "module", &[method])
}

/// A method that visits each field.
struct Method<'a> {
    signature: Tokens,
    /// The statement for one field, from its binding and its name.
    visit: &'a dyn Fn(&Ident, &str) -> Tokens,
}

fn derive(mut input: DeriveInput, implemented: Path, attribute: &str, methods: &[Method]) -> TokenStream {
    let methods = match methods.iter().map(|method| define(method, &input, attribute)).collect::<syn::Result<Tokens>>()
    {
        Ok(methods) => methods,
        Err(error) => return error.into_compile_error().into(),
    };
    for generic in input.generics.type_params_mut() {
        generic.bounds.push(parse_quote!(#implemented));
    }
    let (name, (generics, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    quote! {
        #[automatically_derived]
        impl #generics #implemented for #name #arguments #bounds { #methods }
    }
    .into()
}

fn define(Method { signature, visit }: &Method, input: &DeriveInput, attribute: &str) -> syn::Result<Tokens> {
    let arm = |path: Tokens, fields: &Fields| -> syn::Result<Tokens> {
        let (mut bindings, mut visits) = (Vec::new(), Vec::new());
        for (index, (member, field)) in fields.members().zip(fields).enumerate() {
            if let Some(name) = visited_name(&member, field, attribute)? {
                let binding = format_ident!("field_{index}", span = field.ty.span());
                visits.push(visit(&binding, &name));
                bindings.push(quote!(#member: #binding));
            }
        }
        Ok(quote!(#path { #(#bindings,)* .. } => { #(#visits)* }))
    };
    let arms: syn::Result<Tokens> = match &input.data {
        Data::Struct(data) => arm(quote!(Self), &data.fields),
        Data::Enum(data) => {
            data.variants.iter().map(|syn::Variant { ident, fields, .. }| arm(quote!(Self::#ident), fields)).collect()
        }
        Data::Union(_) => Err(syn::Error::new(input.ident.span(), "a union cannot be visited")),
    };
    arms.map(|arms| quote!(#signature { match self { #arms } }))
}

/// The name under which a field is visited, or `None` if it is skipped.
fn visited_name(member: &Member, field: &Field, attribute: &str) -> syn::Result<Option<String>> {
    let mut name = Some(match member {
        Member::Named(ident) => ident.unraw().to_string(),
        Member::Unnamed(index) => index.index.to_string(),
    });
    let has_names = attribute == "module";
    for options in field.attrs.iter().filter(|options| options.path().is_ident(attribute)) {
        options.parse_nested_meta(|option| {
            name = match option.path.require_ident()?.to_string().as_str() {
                "skip" => None,
                "flatten" if has_names => Some(String::new()),
                "rename" if has_names => Some(option.value()?.parse::<LitStr>()?.value()),
                _ if has_names => return Err(option.error("expected `skip`, `flatten` or `rename = \"…\"`")),
                _ => return Err(option.error("expected `skip`")),
            };
            Ok(())
        })?;
    }
    Ok(name)
}
