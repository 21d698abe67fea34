use tensor_core::files::safetensors::{self, Contents};
use tensor_core::{DType, ErrorKind, Result, Tensor};

use super::{DTYPES, Folder, assert_refused, assert_same, assert_survives_damage, strided, values};

fn file(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn one_tensor(dtype: &str, shape: &str, bytes: u64, data: &[u8]) -> Vec<u8> {
    file(&format!(r#"{{"w":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[0,{bytes}]}}}}"#), data)
}

fn mixed() -> Vec<u8> {
    let header = r#"{"__metadata__":{"step":"7"},"half":{"dtype":"F16","shape":[2],"data_offsets":[3,7]},
        "brain":{"dtype":"BF16","shape":[],"data_offsets":[1,3]},"small":{"dtype":"I8","shape":[1,1],"data_offsets":[0,1]}}"#;
    file(header, &[0xfe, 0xc0, 0x3f, 0x00, 0x3c, 0x00, 0xc1])
}

#[test]
fn unwanted_tensors_are_skipped() -> Result<()> {
    let Contents { tensors, metadata } =
        safetensors::read_where(Folder::new().save("a", &mixed()), |name| name == "half")?;
    assert_eq!((tensors.len(), values(&tensors["half"]), metadata.len()), (1, vec![1.0, -2.5], 1));
    Ok(())
}

#[test]
fn narrow_types_are_widened_wherever_they_lie() -> Result<()> {
    let Contents { tensors, metadata } = safetensors::read(Folder::new().save("a", &mixed()))?;
    assert_eq!(tensors["half"].to_vec::<f32>()?, [1.0, -2.5]);
    assert_eq!((tensors["brain"].rank(), values(&tensors["brain"])), (0, vec![1.5]));
    assert_eq!(tensors["small"].to_vec::<i64>()?, [-2]);
    assert_eq!(metadata["step"], "7");
    Ok(())
}

#[test]
fn every_dtype_and_layout_comes_back() -> Result<()> {
    let (folder, mut contents) = (Folder::new(), Contents::default());
    for dtype in DTYPES {
        contents.tensors.insert(format!("\"{dtype}\" é"), strided(dtype)?);
    }
    contents.tensors.insert("empty".to_owned(), Tensor::zeros([0, 3], DType::F32)?);
    contents.tensors.insert("broadcast".to_owned(), Tensor::scalar(2.0f32)?.expand([40_000])?);
    contents.metadata.insert("note".to_owned(), "two\nlines".to_owned());
    safetensors::write(folder.path("a"), &contents)?;
    let found = safetensors::read(folder.path("a"))?;
    assert_eq!(found.metadata, contents.metadata);
    contents.tensors.iter().for_each(|(name, tensor)| assert_same(&found.tensors[name], tensor));

    contents.tensors.insert("__metadata__".to_owned(), Tensor::scalar(true)?);
    assert_eq!(safetensors::write(folder.path("a"), &contents).unwrap_err().kind(), ErrorKind::Argument);
    Ok(())
}

#[test]
fn false_headers_are_refused() {
    let refused = |bytes: &[u8], cause| assert_refused("a", bytes, safetensors::read, cause);
    refused(&u64::MAX.to_le_bytes(), "not a whole safetensors file");
    refused(&file("[1]", &[]), "the safetensors header");
    refused(&one_tensor("F32", "[1000000000]", 4_000_000_000, &[0; 4]), "but 4 follow");
    refused(&one_tensor("F32", "[1000000000]", 4, &[0; 4]), "the safetensors header");
    refused(&one_tensor("F32", "[0,1000000000,1000000000]", 0, &[]), "too large");
    refused(&one_tensor("U8", &format!("{:?}", [1; 33]), 1, &[0]), "at most 32 axes");
    refused(&one_tensor("F8_E4M3", "[1]", 1, &[0]), "not supported");
    refused(&one_tensor("U64", "[1]", 8, &[0xff; 8]), "does not fit in i64");
    refused(&file(&" ".repeat(safetensors::MAX_HEADER_BYTES + 1), &[]), "past the limit of 16777216");
    refused(&file(&format!(r#"{{"w":{{"shape":{}"#, "[".repeat(100_000)), &[]), "the safetensors header");
    refused(&file(&format!(r#"{{"w":"{}"}}"#, r"é\n".repeat(10_000)), &[]), "…");
    assert_survives_damage("a", &mixed(), safetensors::read);
}

#[test]
fn every_entry_is_checked_before_any_data_is_read() {
    const LARGE: usize = 2 << 20;
    for (second, cause) in [
        (r#""b":{"dtype":"C64""#, "the tensor \"b\": the type C64 is not supported"),
        (r#""a":{"dtype":"U8""#, "two tensors are named \"a\""),
    ] {
        let first = format!(r#""a":{{"dtype":"U8","shape":[{LARGE}],"data_offsets":[0,{LARGE}]}}"#);
        let header = format!(r#"{{{first},{second},"shape":[0],"data_offsets":[{LARGE},{LARGE}]}}}}"#);
        assert_refused("a", &file(&header, &vec![0; LARGE]), safetensors::read, cause);
    }
}
