//! The twin of each rejected program, with the cure.

macro_rules! twins {
    ($($name:ident),+ $(,)?) => {
        $(mod $name;)+

        #[test]
        fn every_rejected_program_has_a_twin_that_runs() -> autograd::Result<()> {
            $($name::main()?;)+
            let twins = [$(stringify!($name)),+];
            for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/misuse/rejected"))? {
                let path = entry?.path();
                assert!(twins.iter().any(|&twin| path.file_stem() == Some(twin.as_ref())), "{} has no twin", path.display());
            }
            Ok(())
        }
    };
}

twins![
    add_assign_to_float,
    add_to_float,
    checkpoint_captures_var,
    drop_tape_in_use,
    gradients_after_step,
    list_past_tape,
    recurrent_state,
    return_from_owner,
    sum_into_float,
    var_as_tensor,
    var_in_module,
    var_in_saved,
    var_in_static,
    var_to_thread,
];
