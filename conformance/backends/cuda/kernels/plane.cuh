// A matrix of codes, scales or zeros in its layout. A reader asks for one item's slot. A writer
// makes one word from the items that fall in it, so no two threads write the same byte.
#pragma once
#include "common.cuh"

enum Arrange : u32 { BY_ROWS, BY_COLUMNS, SWIZZLED };

// The host's `Plane`, field for field.
struct Plane {
    u64 rows, columns;
    // The matrix of words, and its size with any padding.
    u64 height, width, words;
    // A line is cut into parts, each of which is packed by itself.
    u64 part_items, part_words;
    Arrange arrange;
    u32 along_n;
    u32 word_bits, bits;
    u32 offset;
    // The weight of an integer's sign bit, or 0.
    u32 sign;
    u64 run;
    u8 item_in[256], slot_of[256];

    DEVICE u32 mask() const { return u32((1ull << bits) - 1); }
    DEVICE int integer(u32 slot) const { return int(((slot + sign - offset) & mask()) - sign); }
    DEVICE u32 slot(int integer) const { return (u32(integer) + offset) & mask(); }

    DEVICE u32 read(const u8* __restrict__ data, u64 row, u64 column) const {
        u64 line = along_n ? column : row;
        u64 item = along_n ? row : column;
        u64 part = item / part_items;
        item -= part * part_items;
        u64 bit = permuted(item, slot_of) * bits;
        u64 index = part * part_words + bit / word_bits;
        u32 shift = u32(bit) & (word_bits - 1);
        u64 joined = 0;
#pragma unroll 1
        for (u32 held = 0; held < shift + bits; held += word_bits, index++) {
            joined |= u64(word(data, along_n ? place(index, line) : place(line, index))) << held;
        }
        return u32(joined >> shift) & mask();
    }

    // Writes this thread's word. `slot_at` gives the slot for a row and a column.
    template <typename SlotAt>
    DEVICE void write(u8* data, SlotAt slot_at) const {
        u64 at = thread_index();
        if (at >= words) return;
        u64 r, c;
        locate(at, r, c);
        u32 word = 0;
        if (r < height && c < width) word = gather(along_n ? c : r, along_n ? r : c, slot_at);
        if (word_bits == 8) {
            data[at] = u8(word);
        } else if (word_bits == 16) {
            reinterpret_cast<u16*>(data)[at] = u16(word);
        } else {
            reinterpret_cast<u32*>(data)[at] = word;
        }
    }

   private:
    DEVICE u64 permuted(u64 index, const u8* within_run) const {
        if (run == 1) return index;
        u64 start = index / run * run;
        return start + within_run[index - start];
    }

    DEVICE u32 word(const u8* __restrict__ data, u64 at) const {
        if (word_bits == 8) return data[at];
        if (word_bits == 16) return reinterpret_cast<const u16*>(data)[at];
        return reinterpret_cast<const u32*>(data)[at];
    }

    DEVICE u64 tiles_across() const { return (width + 3) / 4; }

    // Where word (r, c) is stored.
    DEVICE u64 place(u64 r, u64 c) const {
        if (arrange == BY_ROWS) return r * width + c;
        if (arrange == BY_COLUMNS) return c * height + r;
        return (r / 128 * tiles_across() + c / 4) * 512 + r % 32 * 16 + r / 32 % 4 * 4 + c % 4;
    }

    // The inverse of `place`.
    DEVICE void locate(u64 at, u64& r, u64& c) const {
        if (arrange == BY_ROWS) {
            r = at / width;
            c = at - r * width;
        } else if (arrange == BY_COLUMNS) {
            c = at / height;
            r = at - c * height;
        } else {
            u64 band = at / 512 / tiles_across();
            r = band * 128 + at / 4 % 4 * 32 + at / 16 % 32;
            c = (at / 512 - band * tiles_across()) * 4 + at % 4;
        }
    }

    template <typename SlotAt>
    DEVICE u32 gather(u64 line, u64 index, SlotAt slot_at) const {
        u64 part = index / part_words;
        u64 start = (index - part * part_words) * word_bits;
        u32 word = 0;
#pragma unroll 1
        for (u64 slot = start / bits; slot * bits < start + word_bits; slot++) {
            u64 within = permuted(slot, item_in);
            u64 item = part * part_items + within;
            if (within >= part_items || item >= (along_n ? rows : columns)) continue;
            u64 value = slot_at(along_n ? item : line, along_n ? line : item);
            // The slot may have begun in the word before.
            word |= u32(value << u32(32 + slot * bits - start) >> 32);
        }
        return word;
    }
};
static_assert(sizeof(Plane) == 600, "the host asserts the same size");
