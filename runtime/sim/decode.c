/* Decodes one instruction: its modifiers, its operands, and the row of an opcode table that runs it. A word
 * that no table has is refused, never skipped. */
#include "runtime/sim/parser.h"

#include <stdio.h>

#define M(name, spelling) "." spelling,
static const char *const modifier_names[MODIFIER_COUNT] = {
    "",
#include "runtime/sim/modifiers.def"
};

enum { MAX_OPERANDS = 10, MAX_VECTOR = 256 };

int constant_register(Parser *p, uint64_t value) {
    Kernel *kernel = p->kernel;
    int *known = &p->known_constants[(value * 0x9e3779b97f4a7c15u >> 32) % CONSTANT_BUCKETS];
    if (*known && kernel->constants[-1 - *known] == value) return *known;
    kernel->constants = pool_grow(&p->module->pool, kernel->constants, kernel->constant_count, sizeof value);
    kernel->constants[kernel->constant_count++] = value;
    return *known = -kernel->constant_count;
}

static int special_register(Parser *p, Token name) {
#define MATCH_VECTOR(id)                                                                                     \
    if (token_is(name, "%" #id))                                                                             \
        return accept_token(p, ".z")   ? REG_##id##_z                                                        \
               : accept_token(p, ".y") ? REG_##id##_y                                                        \
                                       : (expect_token(p, ".x"), REG_##id);
#define MATCH_SCALAR(id)                                                                                     \
    if (token_is(name, "%" #id)) return REG_##id;
    SPECIAL_VECTORS(MATCH_VECTOR)
    SPECIAL_SCALARS(MATCH_SCALAR)
    if (token_is(name, "WARP_SZ")) return constant_register(p, 32);
    if (token_is(name, "%globaltimer") || token_is(name, "%clock") || token_is(name, "%clock64"))
        return constant_register(p, 0); /* time stands still */
    parser_fail(p, "unknown name '%.*s'", TOKEN_TEXT(name));
}

static int variable_register(Parser *p, Symbol *variable) {
    if (!variable->is_dynamic) return constant_register(p, variable_address(p, variable));
    if (variable->align > p->kernel->dynamic_shared_align) p->kernel->dynamic_shared_align = variable->align;
    return REG_DYNAMIC_SHARED;
}

/* A register, a literal or a variable's address. `declared` is set for a register. */
static int parse_scalar(Parser *p, const Type *type, const Type **declared) {
    if (p->token.kind != TOKEN_NAME) return constant_register(p, parse_literal(p, type));
    Token name = next_token(p);
    int reg = register_find(p, name, declared);
    if (reg != REG_SINK || token_is(name, "_")) return reg;
    Symbol *symbol = symbol_find(p, p->scope, name);
    return symbol && symbol->kind == SYMBOL_VARIABLE ? variable_register(p, symbol)
                                                     : special_register(p, name);
}

static void set_registers(Parser *p, Operand *operand, const int *regs, int count) {
    size_t bytes = (size_t)count * sizeof *regs;
    operand->regs = memcpy(pool_take_dirty(&p->module->pool, bytes), regs, bytes);
    operand->count = count;
}

static void parse_vector(Parser *p, const Type *type, Operand *operand) {
    int regs[MAX_VECTOR], count = 0;
    const Type *declared;
    do {
        if (count == MAX_VECTOR) parser_fail(p, "the vector is too long");
        regs[count++] = parse_scalar(p, type, &declared);
    } while (accept_token(p, ","));
    expect_token(p, "}");
    set_registers(p, operand, regs, count);
}

static Operand parse_address(Parser *p) {
    const Type *declared = &sim_types[T_u64];
    Operand operand = {.reg = parse_scalar(p, declared, &declared)};
    operand.narrow = declared->bits < 64;
    while (accept_token(p, "+") || token_is(p->token, "-"))
        operand.offset = (int64_t)((uint64_t)operand.offset + parse_literal(p, &sim_types[T_s64]));
    if (accept_token(p, ",")) {
        expect_token(p, "{");
        parse_vector(p, &sim_types[T_s32], &operand);
    }
    expect_token(p, "]");
    return operand;
}

Operand parse_operand(Parser *p, const Type *type) {
    if (accept_token(p, "[")) return parse_address(p);
    Operand operand = {0};
    if (accept_token(p, "{")) {
        parse_vector(p, type, &operand);
        operand.reg = operand.regs[0];
        return operand;
    }
    const Type *declared = &sim_types[T_u64];
    operand.negated = accept_token(p, "!");
    operand.reg = parse_scalar(p, type, &declared);
    operand.narrow = declared->bits < 64;
    operand.is_predicate = declared->id == T_pred;
    /* A 128-bit register is a vector of two. */
    set_registers(p, &operand, (int[]){operand.reg, operand.reg + 1}, declared->id == T_b128 ? 2 : 1);
    if (accept_token(p, "|")) operand.second = parse_scalar(p, type, &declared);
    return operand;
}

static void set_operands(Parser *p, Instr *in, const Operand *operands, int count) {
    static const int sink = REG_SINK;
    int padded = count < MIN_OPERANDS ? MIN_OPERANDS : count;
    Operand *kept = pool_take_dirty(&p->module->pool, (size_t)padded * sizeof *kept);
    for (int i = 0; i < padded; i++) kept[i] = i < count ? operands[i] : (Operand){.count = 1, .regs = &sink};
    for (int i = 0; i < MIN_OPERANDS; i++) in->reg[i] = kept[i].reg;
    in->operands = kept;
    in->operand_count = count;
}

static Space modifier_space(Modifier modifier) {
    switch (modifier) {
    case M_global: return SPACE_GLOBAL;
    case M_shared:
    case M_shared_cta:
    case M_shared_cluster: return SPACE_SHARED;
    case M_local: return SPACE_LOCAL;
    case M_const: return SPACE_CONST;
    case M_param:
    case M_param_entry:
    case M_param_func: return SPACE_PARAM;
    default: return SPACE_GENERIC;
    }
}

static bool add_modifier(Instr *in, Token word) {
    const Type *type = token_type(word);
    if (type) {
        const Type **slot = !in->type->id ? &in->type : !in->type2->id ? &in->type2 : &in->type3;
        if (!(*slot)->id) *slot = type; /* mma's fourth is its first again */
        return true;
    }
    if (word.text[1] == 'm' && word.text[2] >= '0' && word.text[2] <= '9') {
        char shape[16];
        snprintf(shape, sizeof shape, "%.*s", TOKEN_TEXT(word));
        return sscanf(shape, ".m%3dn%3dk%3d", &in->m, &in->n, &in->k) >= 2;
    }
    Modifier m = M_NONE + 1;
    while (m < MODIFIER_COUNT && (modifier_names[m][1] != word.text[1] || !token_is(word, modifier_names[m])))
        m++;
    if (m == MODIFIER_COUNT) return false;
    in->modifiers[m / 64] |= 1ull << (m % 64);
    if (m <= M_rpi) in->rounding = (Rounding)(m >= M_rni ? m - M_rni : m - M_rn);
    if (m >= M_eq && m <= M_nan) in->comparison = m;
    if (m >= M_and && m <= M_popc) in->operation = m;
    if (!in->space) in->space = modifier_space(m); /* of a copy: its destination's */
    return true;
}

static bool matches(const Opcode *row, const Instr *in, Token opcode) {
    if (*row->name != *opcode.text || !token_is(opcode, row->name)) return false;
    for (int i = 0; i < 3; i++)
        if (row->needs[i] && !has(in, row->needs[i])) return false;
    return !row->kinds || (row->kinds & in->type->kind);
}

static const Opcode *find_row(const Instr *in, Token opcode) {
    static const Opcode *const tables[] = {integer_opcodes, access_opcodes,  float_opcodes, convert_opcodes,
                                           warp_opcodes,    barrier_opcodes, copy_opcodes,  matrix_opcodes};
    for (size_t i = 0; i < sizeof tables / sizeof tables[0]; i++)
        for (const Opcode *row = tables[i]; row->name; row++)
            if (matches(row, in, opcode)) return row;
    return NULL;
}

static bool is_f8(const Type *type) {
    return type->kind == KIND_FLOAT && type->bits == 8;
}

static void check_target(Parser *p, const Instr *in, const Opcode *row, Token opcode) {
    int chip = row->chip;
    if (chip < 89 && (is_f8(in->type) || is_f8(in->type2))) chip = 89;
    if (has(in, M_shared_cluster) || has(in, M_cluster)) chip = 90;
    if (chip > p->target)
        parser_fail(p, "'%s' needs sm_%d, but the target is sm_%d", in->mnemonic, chip, p->target);
    if ((token_is(opcode, "wgmma") || token_is(opcode, "setmaxnreg")) && !p->target_is_specific)
        parser_fail(p, "'%s' needs the target sm_90a", in->mnemonic);
}

static void clear_types(Instr *in) {
    in->type = in->type2 = in->type3 = &sim_types[T_none];
}

void decode_instr(Parser *p, Instr *in, Token opcode) {
    clear_types(in);
    bool known = true;
    const char *end = opcode.text + opcode.length;
    while (p->token.kind == TOKEN_DOTTED) {
        end = p->token.text + p->token.length;
        known &= add_modifier(in, next_token(p));
    }
    in->mnemonic = pool_text(&p->module->pool, opcode.text, (size_t)(end - opcode.text));
    const Opcode *row = known ? find_row(in, opcode) : NULL;
    if (!row || !row->run) parser_fail(p, "unknown instruction '%s'", in->mnemonic);
    check_target(p, in, row, opcode);

    Operand operands[MAX_OPERANDS];
    int count = 0;
    const Type *literal_type = in->type2->id ? in->type2 : in->type;
    for (bool more = !token_is(p->token, ";"); more && count < MAX_OPERANDS; more = accept_token(p, ","))
        operands[count++] = parse_operand(p, literal_type);
    if (count < row->min_operands || count > row->max_operands)
        parser_fail(p, "'%s' cannot have %d operands", in->mnemonic, count);
    set_operands(p, in, operands, count);

    in->variant = row->variant;
    in->run = row->specialize ? row->specialize(in) : NULL;
    if (!in->run) in->run = row->run;
    p->kernel->moves_registers |= token_is(opcode, "setmaxnreg");
    p->kernel->starts_early |= token_is(opcode, "griddepcontrol") && has(in, M_wait);
    bool is_fence = token_is(opcode, "membar") || (token_is(opcode, "fence") && !has(in, M_proxy));
    bool is_ordered = is_fence || has(in, M_acquire) || has(in, M_release) || has(in, M_acq_rel);
    if (is_ordered && (has(in, M_gl) || has(in, M_gpu) || has(in, M_sys)))
        p->kernel->orders_global_memory = true;
}

void decode_case_test(Parser *p, Instr *in, int index_register, unsigned value) {
    clear_types(in);
    in->type = &sim_types[T_u32];
    in->comparison = M_eq;
    in->run = find_row(in, (Token){TOKEN_NAME, "setp", 4})->run;
    set_operands(p, in, (Operand[]){{REG_CASE}, {index_register}, {constant_register(p, value)}}, 3);
}
