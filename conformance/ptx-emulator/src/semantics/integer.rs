//! Integer, bit and predicate instructions.

use super::Operation;
use crate::kernel::{Kind, Type};

pub(super) fn operation(name: &[&str], ty: Type) -> Option<Operation> {
    let is_logical = matches!(ty.kind, Kind::Bits | Kind::Predicate);
    Some(match name {
        ["and"] if is_logical => Operation::uniform(ty, |[a, b]| a & b),
        ["or"] if is_logical => Operation::uniform(ty, |[a, b]| a | b),
        ["xor"] if is_logical => Operation::uniform(ty, |[a, b]| a ^ b),
        ["not"] if is_logical => Operation::uniform(ty, |[a]| !a),
        _ if ty == Type::PREDICATE => return None,
        ["setp", "eq"] => comparison(ty, |a, b| a == b),
        ["setp", "ne"] => comparison(ty, |a, b| a != b),
        // Shift counts above the width act as the width.
        ["shr"] => Operation::new(ty, [ty, Type::U32], move |[a, count]| match ty.kind {
            Kind::Signed => (ty.extend(a) as i64 >> count.min(63)) as u64,
            _ => a.unbounded_shr(count as u32),
        }),
        _ if ty.is_integer() => return arithmetic(name, ty),
        _ => return bit_field(name, ty),
    })
}

fn arithmetic(name: &[&str], ty: Type) -> Option<Operation> {
    // Flipping the sign bit makes signed values order as unsigned ones do.
    let sign = ty.sign();
    let value = move |bits: u64| match ty.kind {
        Kind::Signed => i128::from(ty.extend(bits) as i64),
        _ => i128::from(bits),
    };
    Some(match name {
        ["add"] => Operation::uniform(ty, |[a, b]| a.wrapping_add(b)),
        ["sub"] => Operation::uniform(ty, |[a, b]| a.wrapping_sub(b)),
        ["neg"] if sign != 0 => Operation::uniform(ty, |[a]| a.wrapping_neg()),
        ["mul", "lo"] => Operation::uniform(ty, |[a, b]| a.wrapping_mul(b)),
        ["mad", "lo"] => Operation::uniform(ty, |[a, b, c]| a.wrapping_mul(b).wrapping_add(c)),
        ["mul", "hi"] => Operation::uniform(ty, move |[a, b]| {
            (value(a).wrapping_mul(value(b)) >> ty.bits) as u64
        }),
        ["mul", "wide"] if ty.bits < 64 => {
            Operation::new(Type { bits: 2 * ty.bits, ..ty }, [ty; 2], move |[a, b]| {
                ty.extend(a).wrapping_mul(ty.extend(b))
            })
        }
        ["dp4a", "s32"] if sign == 1 << 31 => Operation::uniform(ty, |[a, b, sum]| {
            let byte = |word: u64, index: u64| i64::from((word >> (8 * index)) as i8);
            sum.wrapping_add_signed((0..4).map(|index| byte(a, index) * byte(b, index)).sum())
        }),
        // Signed division is left out: the manual leaves its rounding to the machine.
        ["div"] if sign == 0 => Operation::uniform(ty, |[a, b]| a.checked_div(b).unwrap_or(0)),
        ["rem"] if sign == 0 => Operation::uniform(ty, |[a, b]| a.checked_rem(b).unwrap_or(0)),
        ["min"] => Operation::uniform(ty, move |[a, b]| (a ^ sign).min(b ^ sign) ^ sign),
        ["max"] => Operation::uniform(ty, move |[a, b]| (a ^ sign).max(b ^ sign) ^ sign),
        ["setp", "lt"] => comparison(ty, move |a, b| a ^ sign < b ^ sign),
        ["setp", "le"] => comparison(ty, move |a, b| a ^ sign <= b ^ sign),
        ["setp", "gt"] => comparison(ty, move |a, b| a ^ sign > b ^ sign),
        ["setp", "ge"] => comparison(ty, move |a, b| a ^ sign >= b ^ sign),
        _ => return None,
    })
}

fn bit_field(name: &[&str], ty: Type) -> Option<Operation> {
    Some(match name {
        ["shl"] => Operation::new(ty, [ty, Type::U32], |[a, count]| a.unbounded_shl(count as u32)),
        ["popc"] if ty.bits >= 32 => Operation::new(Type::U32, [ty], |[a]| a.count_ones().into()),
        ["bfi"] if ty.bits >= 32 => {
            Operation::new(ty, [ty, ty, Type::U32, Type::U32], |[field, base, start, length]| {
                let (start, length) = (start as u32 & 0xFF, length as u32 & 0xFF);
                let place = (!u64::MAX.unbounded_shl(length)).unbounded_shl(start);
                base & !place | field.unbounded_shl(start) & place
            })
        }
        ["prmt"] if ty.bits == 32 => Operation::uniform(ty, |[low, high, selectors]| {
            let bytes = (high << 32 | low).to_le_bytes();
            let pick = |position: u64| {
                let selector = selectors >> (4 * position);
                let byte = bytes[selector as usize & 7];
                if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
            };
            u32::from_le_bytes([0, 1, 2, 3].map(pick)).into()
        }),
        _ => return None,
    })
}

fn comparison(ty: Type, holds: impl Fn(u64, u64) -> bool + Send + 'static) -> Operation {
    Operation::new(Type::PREDICATE, [ty; 2], move |[a, b]| holds(a, b).into())
}
