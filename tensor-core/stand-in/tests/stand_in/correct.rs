//! Correct programs, which must give the right results and no complaint.

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, StridedBatchedConfig};
use cudarc::driver::{DeviceRepr, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::support::{compile, in_child, load, shape};

const SOURCE: &str = include_str!("correct.cu");

#[repr(C)]
struct Sizes {
    queries: u32,
    points: i64,
}

// SAFETY: it is plain data, laid out as in the kernel.
unsafe impl DeviceRepr for Sizes {}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn a_tiled_search_matches_the_host() {
    in_child(None, |stream| {
        let queries: Vec<f64> = (0..1000).map(|index| f64::from(index * 37 % 1009)).collect();
        let points: Vec<f64> = (0..777).map(|index| f64::from(index * 91 % 997) + 0.25).collect();
        let (mut expected_counts, mut expected_total) = (vec![0u32; 777], 0.0);
        for query in &queries {
            let distances = points.iter().map(|point| (point - query).abs()).enumerate();
            let (index, distance) = distances.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
            expected_counts[index] += 1;
            expected_total += distance;
        }

        let (cubin, names) = compile(SOURCE, &[c"nearest<float>", c"&nearest<double>"]).unwrap();
        let module = stream.context().load_module(Ptx::from_binary(cubin)).unwrap();
        assert!(module.load_function("nearest<float>").is_err());
        let function = module.load_function(&names[1]).unwrap();
        let (queries, points) = (stream.clone_htod(&queries).unwrap(), stream.clone_htod(&points).unwrap());
        let (mut counts, mut total) = (stream.alloc_zeros::<u32>(777).unwrap(), stream.alloc_zeros::<f64>(1).unwrap());
        let mut launch = stream.launch_builder(&function);
        launch.arg(&Sizes { queries: 1000, points: 777 }).arg(&queries).arg(&points).arg(&mut counts).arg(&mut total);
        // SAFETY: the arguments match the kernel's.
        unsafe { launch.launch(shape(16, 64, 64 * 8)) }.unwrap();
        assert_eq!(stream.clone_dtoh(&counts).unwrap(), expected_counts);
        assert_eq!(stream.clone_dtoh(&total).unwrap(), [expected_total]);
    });
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn lanes_exchange_as_on_a_gpu() {
    in_child(None, |stream| {
        let function = load(stream, SOURCE, "exchanges");
        let mut results = stream.alloc_zeros::<i64>(64 * 12).unwrap();
        let shape = LaunchConfig { block_dim: (16, 4, 1), ..shape(1, 1, 0) };
        // SAFETY: the argument matches the kernel's.
        unsafe { stream.launch_builder(&function).arg(&mut results).launch(shape) }.unwrap();
        for (thread, row) in (0i64..).zip(stream.clone_dtoh(&results).unwrap().chunks(12)) {
            let bits = i64::from(thread.count_ones() + (thread as u32).leading_zeros());
            let expected = [
                thread / 8 * 8 + 3,
                if thread % 32 < 2 { thread } else { thread - 2 },
                if thread % 16 < 14 { thread + 2 } else { thread },
                thread ^ 5,
                0x1111_1111,
                if thread < 32 { 2 } else { 1 },
                0xff << (thread % 32 / 8 * 8),
                thread / 16 * 16,
                thread ^ 31,
                22,
                63,
                (thread % 4).pow(2) + bits + [1000, 500, -500, -1000, -500, 500][thread as usize % 6],
            ];
            assert_eq!(row, expected, "thread {thread}");
        }
    });
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn a_large_struct_passes_by_value() {
    #[repr(C)]
    struct Table([i32; 3000]);
    // SAFETY: it is plain data, laid out as in the kernel.
    unsafe impl DeviceRepr for Table {}

    in_child(None, |stream| {
        let (function, table) = (load(stream, SOURCE, "look_up"), Table(std::array::from_fn(|index| index as i32)));
        let mut results = stream.alloc_zeros::<i32>(3).unwrap();
        // SAFETY: the arguments match the kernel's.
        unsafe { stream.launch_builder(&function).arg(&mut results).arg(&table).launch(shape(1, 3, 0)) }.unwrap();
        assert_eq!(stream.clone_dtoh(&results).unwrap(), [0, 1000, 2000]);
    });
}

fn two_by_two<T>(alpha: T, beta: T) -> GemmConfig<T> {
    GemmConfig { transa: CUBLAS_OP_N, transb: CUBLAS_OP_N, m: 2, n: 2, k: 3, alpha, lda: 2, ldb: 3, beta, ldc: 2 }
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn products_are_column_major() {
    in_child(None, |stream| {
        let blas = CudaBlas::new(stream.clone()).unwrap();
        let a = stream.clone_htod(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
        let mut c = stream.clone_htod(&[1.0f32; 4]).unwrap();
        // SAFETY: the sizes fit the buffers, and the call with a short leading dimension is refused.
        unsafe {
            blas.gemm(two_by_two(2.0, 1.0), &a, &a, &mut c).unwrap();
            assert!(blas.gemm(GemmConfig { ldb: 2, ..two_by_two(1.0, 0.0) }, &a, &a, &mut c).is_err());
        }
        assert_eq!(stream.clone_dtoh(&c).unwrap(), [45.0, 57.0, 99.0, 129.0]);

        let a = stream.clone_htod(&(1..=12).map(f64::from).collect::<Vec<_>>()).unwrap();
        let gemm = GemmConfig { transa: CUBLAS_OP_T, transb: CUBLAS_OP_T, lda: 3, ldb: 2, ..two_by_two(1.0, 0.0) };
        let batch = StridedBatchedConfig { gemm, batch_size: 2, stride_a: 6, stride_b: 0, stride_c: 4 };
        // SAFETY: the sizes fit the buffers, and with β = 0 the product only writes `c`.
        let c = unsafe {
            let mut c = stream.alloc::<f64>(8).unwrap();
            blas.gemm_strided_batched(batch, &a, &a, &mut c).unwrap();
            c
        };
        assert_eq!(stream.clone_dtoh(&c).unwrap(), [22.0, 49.0, 28.0, 64.0, 76.0, 103.0, 100.0, 136.0]);
    });
}

#[test]
#[ignore = "needs g++ and x86-64 Linux"]
fn a_product_beyond_its_buffer_is_a_fault() {
    in_child(Some("gemm's B is out of bounds"), |stream| {
        let (a, b) = (stream.alloc_zeros::<f32>(6).unwrap(), stream.alloc_zeros::<f32>(5).unwrap());
        let mut c = stream.alloc_zeros::<f32>(4).unwrap();
        // SAFETY: the stand-in checks the extents before it reads.
        unsafe { CudaBlas::new(stream.clone()).unwrap().gemm(two_by_two(1.0, 0.0), &a, &b, &mut c) }.unwrap();
        assert!(stream.synchronize().is_err());
    });
}
