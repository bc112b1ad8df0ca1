//! What the parser does not know, it refuses.

use super::module;
use crate::parse;

#[track_caller]
fn assert_refused(ptx: &str, reason: &str) {
    let error = parse::module(ptx).err().unwrap_or_else(|| panic!("accepted:\n{ptx}"));
    assert!(error.contains(reason), "{error}");
}

#[test]
fn a_refusal_names_the_line() {
    let reason = "PTX line 20 `brev.b32 %r1, %r0;`: unknown instruction";
    assert_refused(&module("brev.b32 %r1, %r0;"), reason);
}

#[test]
fn unknown_instructions_and_modifiers() {
    for body in [
        "add.sat.s32 %r1, %r0, 1;",
        "add.ftz.s32 %r1, %r0, 1;",
        "add.rz.f32 %r1, %r0, %r0;",
        "add.rn.f16 %rs1, %rs1, %rs1;",
        "div.s32 %r1, %r0, 2;",
        "cvt.rz.f16.f32 %rs1, %r0;",
        "ld.u32 %r1, [%rd0];",
        "ld.local.u32 %r1, [%rd0];",
        "ld.global.v4.u64 {%rd4, %rd5, %rd6, %rd7}, [%rd0];",
        "st.global.nc.u32 [%rd0], 0;",
        "atom.global.add.u64 %rd4, [%rd0], 1;",
        "shfl.sync.down.b32 %r1, %r0, 1, 31, -1;",
        "bar.sync 1;",
        "@%p1 bar.sync 0;",
    ] {
        assert_refused(&module(body), "unknown instruction");
    }
}

#[test]
fn instructions_whose_result_is_not_fixed() {
    assert_refused(&module("ex2.approx.ftz.f32 %r1, %r0;"), "approximate");
    assert_refused(&module("div.full.f32 %r1, %r0, %r0;"), "approximate");
    assert_refused(&module("mul.f32 %r1, %r0, %r0;"), "may fuse");
    assert_refused(&module("sub.f64 %rd4, %rd0, %rd0;"), "may fuse");
}

#[test]
fn bad_operands() {
    for (body, reason) in [
        ("add.s32 %r1, %r0;", "expected 3 operands"),
        ("add.s32 %r8, %r0, 1;", "unknown operand %r8"),
        ("add.s32 1, %r0, 1;", "unknown operand 1"),
        ("add.s32 %r1, %r0, 010;", "unknown operand 010"),
        ("add.s32 %r1, %rd0, 1;", "expected 32 bits in %rd0, found 64"),
        ("mov.f32 %r1, 1;", "unknown operand 1"),
        ("mov.u32 %r1, %tid.y;", "unknown operand %tid.y"),
        ("ld.global.v2.u32 {%r1}, [%rd0];", "expected 2 registers"),
        ("ld.global.u32 %r1, [%r0];", "expected 64 bits"),
        ("ld.param.u64 %rd4, [buffer+4];", "unknown parameter"),
        ("bra nowhere;", "unknown label"),
    ] {
        assert_refused(&module(body), reason);
    }
}

#[test]
fn unknown_syntax() {
    let valid = module("");
    assert!(parse::module(&valid).is_ok());
    for (from, to, reason) in [
        (".version 9.0", ".version 9.1", "expected `.version 8.0` or `.version 9.0`"),
        (".address_size 64", ".address_size 32", "expected `.address_size 64`"),
        (".visible .entry", ".visible .func", "unknown directive"),
        (".param .u64", ".param .u32", "expected a .u64 parameter"),
        (".shared", ".local", "unknown directive"),
        ("tile[256]", "tile[49153]", "more shared memory"),
        ("ret;", "ret", "ended by a semicolon"),
        ("ret;", "ret; ret;", "unknown instruction"),
        ("ret;", "/* */ ret;", "unknown instruction"),
        ("ret;", "twice:\ntwice:\nret;", "defined twice"),
        ("ret;", "", "past the last instruction"),
        ("ret;", "bra end;\nend:", "past the last instruction"),
        ("}", "", "a body in braces"),
    ] {
        assert_refused(&valid.replace(from, to), reason);
    }
    assert_refused("", "ends too early");
}

#[test]
fn a_module_variable_may_exist_but_not_be_used() {
    let with_variable = |body| module(body) + "\n.global .align 4 .u32 WARP = 32;";
    assert!(parse::module(&with_variable("")).is_ok());
    assert_refused(&with_variable("ld.global.u32 %r1, [WARP];"), "unknown operand WARP");
}
