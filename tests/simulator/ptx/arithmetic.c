/* The instructions that work lane by lane, one to a line. Approximate ones are computed exactly. */
#include "ptx/warp.h"

#include "device/floats.h"

#include <tgmath.h>

typedef union {
  guint64 bits;
  double value;
} Double;

static inline float
flush(float value)
{
  guint32 bits = sim_bits(value);

  return sim_float(bits & (-(guint32) ((bits & 0x7f800000) != 0) | 0x80000000));
}

/* Each kind of value has a C type, a way out of a register's @bits, and a way back from @value. */
#define KIND(name, type, planes, read, write)                                               \
  typedef type name##_value;                                                                \
  enum { name##_planes = (planes) };                                                        \
  G_GNUC_UNUSED static inline type get_##name(const SimPlane *from, int lane)               \
  {                                                                                         \
    guint32 low = from[0][lane];                                                            \
    guint64 bits G_GNUC_UNUSED = (planes) == 2 ? (guint64) from[1][lane] << 32 | low : low; \
                                                                                            \
    return read;                                                                            \
  }                                                                                         \
  static inline void put_##name(SimPlane *to, int lane, type value)                         \
  {                                                                                         \
    to[0][lane] = (guint32) (write);                                                        \
    if ((planes) == 2)                                                                      \
      to[1][lane] = (guint64) (write) >> 32;                                                \
  }                                                                                         \
  G_STATIC_ASSERT((planes) <= 2)

KIND(pred, gboolean, 1, low != 0, value ? ~0U : 0);
KIND(u8, guint32, 1, low & 0xff, value & 0xff);
KIND(s8, gint32, 1, (gint32) (low << 24) >> 24, (gint32) ((guint32) value << 24) >> 24);
KIND(u16, guint32, 1, low & 0xffff, value & 0xffff);
KIND(s16, gint32, 1, (gint16) low, (gint16) value);
KIND(u32, guint32, 1, low, value);
KIND(s32, gint32, 1, (gint32) low, value);
KIND(u64, guint64, 2, bits, value);
KIND(s64, gint64, 2, (gint64) bits, value);
KIND(f16, float, 1, sim_from_f16(low), sim_to_f16(value));
KIND(bf16, float, 1, sim_from_bf16(low), sim_to_bf16(value));
KIND(f32, float, 1, sim_float(low), sim_bits(value));
KIND(ftz, float, 1, flush(sim_float(low)), sim_bits(flush(value)));
KIND(f64, double, 2, (Double){.bits = bits}.value, (Double){.value = value}.bits);

/* An instruction whose result, of kind @out, is @expression of the operands a to d, of kind @in. */
#define SINCE(since, pattern, out, in, expression) \
  DEFINE(G_PASTE(run_, __COUNTER__), since, pattern, out, in, expression)
#define DEFINE(name, since, pattern, out, in, expression)                      \
  static void name(SimWarp *warp, SimInstruction *instruction, guint32 active) \
  {                                                                            \
    SimPlane result[2];                                                        \
                                                                               \
    FOR_LANES (lane) {                                                         \
      in##_value a G_GNUC_UNUSED = get_##in(&SIM_OPERAND(1), lane);            \
      in##_value b G_GNUC_UNUSED = get_##in(&SIM_OPERAND(2), lane);            \
      in##_value c G_GNUC_UNUSED = get_##in(&SIM_OPERAND(3), lane);            \
      in##_value d G_GNUC_UNUSED = get_##in(&SIM_OPERAND(4), lane);            \
                                                                               \
      put_##out(result, lane, (out##_value)(expression));                      \
    }                                                                          \
    memcpy(&SIM_OPERAND(0), result, out##_planes * sizeof(SimPlane));          \
  }                                                                            \
  SIM_FORM(pattern, since, SIM_PLAIN, name)
#define OP(pattern, out, in, expression) SINCE(0, pattern, out, in, expression)

/* Moves and bits. */

static inline guint32
permute(guint32 a, guint32 b, guint32 selectors)
{
  guint32 result = 0;

  for (int i = 0; i < 4; i++) {
    guint32 selector = selectors >> 4 * i;
    guint32 byte = (selector & 4 ? b : a) >> 8 * (selector & 3) & 0xff;

    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

static inline guint32
look_up_bits(guint32 a, guint32 b, guint32 c, guint32 table)
{
  guint32 result = 0;

  for (int i = 0; i < 8; i++)
    result |= table >> i & 1 ? (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) : 0;
  return result;
}

static inline guint64
ones(guint count)
{
  return count >= 64 ? G_MAXUINT64 : ((guint64) 1 << count) - 1;
}

static inline guint64
extract(guint64 a, guint8 start, guint8 length, guint width, gboolean is_signed)
{
  guint kept = start >= width ? 0 : MIN(length, width - start);
  gboolean negative = is_signed && length > 0 && a >> (MIN((guint) start + length, width) - 1) & 1;

  return (a >> (start & 63) & ones(kept)) | (negative ? ~ones(kept) : 0);
}

static inline guint64
insert(guint64 field, guint64 into, guint8 start, guint8 length)
{
  return start >= 64 ? into : (into & ~(ones(length) << start)) | (field & ones(length)) << start;
}

static inline guint32
reverse(guint32 a)
{
  guint32 result = 0;

  for (int i = 0; i < 32; i++)
    result |= (a >> i & 1) << (31 - i);
  return result;
}

#define NARROW "([bsu](16|32)|f32|pred)"
#define WIDE "[bsuf]64"

#define BITWISE(types, kind)             \
  OP("mov." types, kind, kind, a);       \
  OP("and." types, kind, kind, (a & b)); \
  OP("or." types, kind, kind, a | b);    \
  OP("xor." types, kind, kind, a ^ b);   \
  OP("not." types, kind, kind, ~a);      \
  OP("selp." types, kind, kind, (guint32) c ? a : b)

BITWISE(NARROW, u32);
BITWISE(WIDE, u64);
OP("mov.b32.join.v2", u32, u16, a | b << 16);
OP("mov.b64.join.v2", u64, u32, a | (guint64) b << 32);
OP("mov.b64.join.v4", u64, u16, (a | b << 16) | (guint64) (c | d << 16) << 32);
OP("shl.b(16|32)", u32, u32, b < 32 ? a << b : 0);
OP("shl.b64", u64, u64, (guint32) b < 64 ? a << (b & 63) : 0);
OP("shr.[bu]16", u32, u32, b < 16 ? (a & 0xffff) >> b : 0);
OP("shr.[bu]32", u32, u32, b < 32 ? a >> b : 0);
OP("shr.[bu]64", u64, u64, (guint32) b < 64 ? a >> (b & 63) : 0);
OP("shr.s16", s32, u32, (gint16) a >> MIN(b, 15));
OP("shr.s32", s32, u32, (gint32) a >> MIN(b, 31));
OP("shr.s64", s64, s64, a >> MIN((guint32) b, 63));
OP("shf.l.wrap.b32", u32, u32, ((guint64) b << 32 | a) << (c & 31) >> 32);
OP("shf.r.wrap.b32", u32, u32, ((guint64) b << 32 | a) >> (c & 31));
OP("shf.l.clamp.b32", u32, u32, ((guint64) b << 32 | a) << MIN(c, 32) >> 32);
OP("shf.r.clamp.b32", u32, u32, ((guint64) b << 32 | a) >> MIN(c, 32));
OP("bfe.u32", u32, u32, extract(a, b, c, 32, FALSE));
OP("bfe.s32", u32, u32, extract(a, b, c, 32, TRUE));
OP("bfe.u64", u64, u64, extract(a, b, c, 64, FALSE));
OP("bfe.s64", u64, u64, extract(a, b, c, 64, TRUE));
OP("bfi.b32", u32, u32, insert(a, b, c, d));
OP("bfi.b64", u64, u64, insert(a, b, c, d));
OP("prmt.b32", u32, u32, permute(a, b, c));
OP("lop3.b32", u32, u32, look_up_bits(a, b, c, d));
OP("brev.b32", u32, u32, reverse(a));
OP("popc.b32", u32, u32, __builtin_popcount(a));
OP("popc.b64", u32, u64, __builtin_popcountll(a));
OP("clz.b32", u32, u32, a ? __builtin_clz(a) : 32);
OP("clz.b64", u32, u64, a ? __builtin_clzll(a) : 64);
OP("bfind.u32", u32, u32, a ? 31 - __builtin_clz(a) : -1);
OP("bfind.shiftamt.u32", u32, u32, a ? __builtin_clz(a) : -1);

static void
split(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  int count = instruction->opcode->count, bits = 8 * instruction->opcode->size / count;
  SimPlane whole[2], part;

  memcpy(whole, &SIM_OPERAND(count), sizeof whole);
  for (int i = 0; i < count; i++) {
    FOR_LANES (lane)
      part[lane] = whole[i * bits / 32][lane] >> i * bits % 32;
    sim_plane_write(SIM_OPERAND(i), part, active);
  }
}

SIM_FORM("mov.b(32.split.v2|64.split.v[24])", 0, SIM_MASKED, split);

OP("cvta(.to)?.(global|const).u64", u64, u64, a);
OP("cvta.shared(::cta)?.u64", u64, u64, a + SIM_WINDOW(SIM_SHARED));
OP("cvta.local.u64", u64, u64, a + SIM_WINDOW(SIM_LOCAL));
OP("cvta.param.u64", u64, u64, a + SIM_WINDOW(SIM_PARAM));
OP("cvta.to.shared(::cta)?.u64", u64, u64, a - SIM_WINDOW(SIM_SHARED));
OP("cvta.to.local.u64", u64, u64, a - SIM_WINDOW(SIM_LOCAL));
OP("cvta.to.param.u64", u64, u64, a - SIM_WINDOW(SIM_PARAM));

/* Integers. */

/* Addresses make this the commonest wide operation, and it needs no joining of planes. */
static void
add_wide(SimWarp *warp, SimInstruction *instruction, guint32 active)
{
  const SimPlane *a = &SIM_OPERAND(1), *b = &SIM_OPERAND(2);
  SimPlane sum[2];

  FOR_LANES (lane) {
    sum[0][lane] = a[0][lane] + b[0][lane];
    sum[1][lane] = a[1][lane] + b[1][lane] + (sum[0][lane] < a[0][lane]);
  }
  memcpy(&SIM_OPERAND(0), sum, sizeof sum);
}

SIM_FORM("add.[su]64", 0, SIM_PLAIN, add_wide);
OP("add.[su](16|32)", u32, u32, a + b);

#define WRAPPING(sizes, kind)                   \
  OP("sub.[su]" sizes, kind, kind, a - b);      \
  OP("neg.s" sizes, kind, kind, -a);            \
  OP("mul.lo.[su]" sizes, kind, kind, (a * b)); \
  OP("mad.lo.[su]" sizes, kind, kind, (a * b + c))

WRAPPING("(16|32)", u32);
WRAPPING("64", u64);

#define ORDERED(type, kind)                          \
  OP("setp.eq" type, pred, kind, a == b);            \
  OP("setp.ne" type, pred, kind, (a < b) | (a > b)); \
  OP("setp.l[to]" type, pred, kind, a < b);          \
  OP("setp.l[es]" type, pred, kind, a <= b);         \
  OP("setp.(gt|hi)" type, pred, kind, a > b);        \
  OP("setp.(ge|hs)" type, pred, kind, a >= b)

/* The result of a division by zero is unspecified, and must not stop the host. */
#define INTEGER(type, kind, doubled, bits)                                      \
  ORDERED(type, kind);                                                          \
  OP("min" type, kind, kind, MIN(a, b));                                        \
  OP("max" type, kind, kind, MAX(a, b));                                        \
  OP("mul.hi" type, kind, kind, ((doubled) a * b) >> (bits));                   \
  OP("mad.hi" type, kind, kind, (((doubled) a * b) >> (bits)) + c);             \
  OP("div" type, kind, kind, b == 0 ? ~b : (b < 1 && b + 1 == 0 ? -a : a / b)); \
  OP("rem" type, kind, kind, b == 0 ? a : (b < 1 && b + 1 == 0 ? 0 : a % b))

INTEGER(".[bu]16", u16, guint32, 16);
INTEGER(".s16", s16, gint32, 16);
INTEGER(".[bu]32", u32, guint64, 32);
INTEGER(".s32", s32, gint64, 32);
INTEGER(".[bu]64", u64, unsigned __int128, 64);
INTEGER(".s64", s64, __int128, 64);
OP("abs.s16", s16, s16, ABS(a));
OP("abs.s32", s32, s32, ABS(a));
OP("abs.s64", s64, s64, ABS(a));
OP("mul.wide.u16", u32, u16, (a * b));
OP("mul.wide.s16", s32, s16, (a * b));
OP("mul.wide.u32", u64, u32, ((guint64) a * b));
OP("mul.wide.s32", s64, s32, ((gint64) a * b));
OP("mad.wide.u16", u32, u32, (a & 0xffff) * (b & 0xffff) + c);
OP("mad.wide.s16", s32, s32, ((gint16) a * (gint16) b + c));
OP("mad.wide.u32", u64, u64, (a & G_MAXUINT32) * (b & G_MAXUINT32) + c);
OP("mad.wide.s32", s64, s64, ((gint64) (gint32) a * (gint32) b + c));

/* Floating point. The executor sets the host's rounding for .rz, .rm and .rp. */

#define ROUNDED "(.r[nzmp])?"
#define DIVIDED "(.r[nzmp]|.approx|.full)"

/* Unlike fmin() and fmax(), these vectorise. */
#define LESSER(a, b) ((a) < (b) || isnan(b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) || isnan(b) ? (a) : (b))
#define SATURATED(a) ((a) > 0 ? MIN(a, 1) : 0)

#define COMPARED(type, kind)                             \
  ORDERED(type, kind);                                   \
  OP("setp.equ" type, pred, kind, !((a < b) | (a > b))); \
  OP("setp.neu" type, pred, kind, a != b);               \
  OP("setp.ltu" type, pred, kind, !(a >= b));            \
  OP("setp.leu" type, pred, kind, !(a > b));             \
  OP("setp.gtu" type, pred, kind, !(a <= b));            \
  OP("setp.geu" type, pred, kind, !(a < b));             \
  OP("setp.num" type, pred, kind, !isunordered(a, b));   \
  OP("setp.nan" type, pred, kind, isunordered(a, b))

/* @plain is the type without .ftz. */
#define FLOATING(type, plain, kind)                          \
  COMPARED(type, kind);                                      \
  OP("add" ROUNDED type, kind, kind, a + b);                 \
  OP("sub" ROUNDED type, kind, kind, a - b);                 \
  OP("mul" ROUNDED type, kind, kind, (a * b));               \
  OP("fma" ROUNDED type, kind, kind, fma(a, b, c));          \
  OP("mad" ROUNDED type, kind, kind, fma(a, b, c));          \
  OP("div" DIVIDED type, kind, kind, a / b);                 \
  OP("rcp" DIVIDED type, kind, kind, 1 / a);                 \
  OP("sqrt" DIVIDED type, kind, kind, sqrt(a));              \
  OP("rsqrt.approx" type, kind, kind, 1 / sqrt((double) a)); \
  OP("ex2.approx" type, kind, kind, exp2(a));                \
  OP("lg2.approx" type, kind, kind, log2(a));                \
  OP("sin.approx" type, kind, kind, sin(a));                 \
  OP("cos.approx" type, kind, kind, cos(a));                 \
  OP("neg" type, kind, kind, -a);                            \
  OP("abs" type, kind, kind, fabs(a));                       \
  OP("min" type, kind, kind, LESSER(a, b));                  \
  OP("max" type, kind, kind, GREATER(a, b));                 \
  OP("copysign" type, kind, kind, copysign(b, a));           \
  OP("cvt" type plain, kind, kind, a);                       \
  OP("cvt.rni" type plain, kind, kind, rint(a));             \
  OP("cvt.rzi" type plain, kind, kind, trunc(a));            \
  OP("cvt.rmi" type plain, kind, kind, floor(a));            \
  OP("cvt.rpi" type plain, kind, kind, ceil(a))

FLOATING(".f32", ".f32", f32);
FLOATING(".ftz.f32", ".f32", ftz);
FLOATING(".f64", ".f64", f64);
OP("rcp.approx.ftz.f64", f64, f64, 1 / a);
OP("rsqrt.approx.ftz.f64", f64, f64, 1 / sqrt(a));
OP("cvt(.ftz)?.sat.f32.f32", f32, f32, SATURATED(a));
OP("add" ROUNDED "(.ftz)?.sat.f32", f32, f32, SATURATED(a + b));
OP("fma" ROUNDED "(.ftz)?.sat.f32", f32, f32, SATURATED(fmaf(a, b, c)));
OP("testp.finite.f32", pred, f32, isfinite(a));
OP("testp.infinite.f32", pred, f32, isinf(a));
OP("testp.notanumber.f32", pred, f32, isnan(a));
SINCE(75, "tanh.approx.f32", f32, f32, tanhf(a));
SINCE(80, "min.NaN.f32", f32, f32, isunordered(a, b) ? NAN : MIN(a, b));
SINCE(80, "max.NaN.f32", f32, f32, isunordered(a, b) ? NAN : MAX(a, b));

/* Sixteen-bit floats, singly and in pairs. */

#define HALF(since, name, kind, function)                      \
  SINCE(since, name "." #kind, kind, kind, function(a, b, c)); \
  SINCE(since, name "." #kind "x2", u32, u32,                  \
        ON_HALF(kind, function, 0) | ON_HALF(kind, function, 16) << 16)
#define ON_HALF(kind, function, shift)                                                 \
  sim_to_##kind(function(sim_from_##kind(a >> (shift)), sim_from_##kind(b >> (shift)), \
                         sim_from_##kind(c >> (shift))))
#define SUM(a, b, c) ((a) + (b))
#define DIFFERENCE(a, b, c) ((a) - (b))
#define PRODUCT(a, b, c) ((a) * (b))

HALF(0, "add(.rn)?", f16, SUM);
HALF(0, "sub(.rn)?", f16, DIFFERENCE);
HALF(0, "mul(.rn)?", f16, PRODUCT);
HALF(0, "fma.rn", f16, fmaf);
HALF(80, "fma.rn", bf16, fmaf);
COMPARED(".f16", f16);

/* Conversions. */

OP("cvt.f32.f16", f32, f16, a);
OP("cvt.rn.f16.f32", f16, f32, a);
OP("cvt(.ftz)?.f64.f32", f64, f32, a);
OP("cvt.r[nzmp](.ftz)?.f32.f64", f32, f64, a);
SINCE(80, "cvt.f32.bf16", f32, bf16, a);
SINCE(80, "cvt.rn.bf16.f32", bf16, f32, a);
SINCE(80, "cvt.rn.f16x2.f32", u32, f32, sim_to_f16(a) << 16 | sim_to_f16(b));
SINCE(80, "cvt.rn.bf16x2.f32", u32, f32, sim_to_bf16(a) << 16 | sim_to_bf16(b));

#define FROM_INTEGER(kind)                    \
  OP("cvt.u8." #kind, u8, kind, a);           \
  OP("cvt.s8." #kind, s8, kind, a);           \
  OP("cvt.u16." #kind, u16, kind, a);         \
  OP("cvt.s16." #kind, s16, kind, a);         \
  OP("cvt.[su]32." #kind, u32, kind, a);      \
  OP("cvt.[su]64." #kind, s64, kind, a);      \
  OP("cvt.rn.f16." #kind, f16, kind, a);      \
  OP("cvt.r[nzmp].f32." #kind, f32, kind, a); \
  OP("cvt.r[nzmp].f64." #kind, f64, kind, a)

FROM_INTEGER(u8);
FROM_INTEGER(s8);
FROM_INTEGER(u16);
FROM_INTEGER(s16);
FROM_INTEGER(u32);
FROM_INTEGER(s32);
FROM_INTEGER(u64);
FROM_INTEGER(s64);

/* These saturate, and turn NaN into zero. A long double holds every 64-bit integer. */
static inline long double
confine(double value, long double lowest, long double highest)
{
  return isnan(value) ? 0 : CLAMP(value, lowest, highest);
}

#define ROUND_TO(mode, round, out, lowest, highest)                                     \
  OP("cvt." mode "(.ftz)?." #out ".f32", out, f32, confine(round(a), lowest, highest)); \
  OP("cvt." mode "." #out ".f64", out, f64, confine(round(a), lowest, highest))
#define TO_INTEGER(out, lowest, highest)        \
  ROUND_TO("rni", rint, out, lowest, highest);  \
  ROUND_TO("rzi", trunc, out, lowest, highest); \
  ROUND_TO("rmi", floor, out, lowest, highest); \
  ROUND_TO("rpi", ceil, out, lowest, highest)

TO_INTEGER(u16, 0, G_MAXUINT16);
TO_INTEGER(s16, G_MININT16, G_MAXINT16);
TO_INTEGER(u32, 0, G_MAXUINT32);
TO_INTEGER(s32, G_MININT32, G_MAXINT32);
TO_INTEGER(u64, 0, G_MAXUINT64);
TO_INTEGER(s64, G_MININT64, G_MAXINT64);
