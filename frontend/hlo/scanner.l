/* The scanner. Three things keep HLO's grammar simple and free of conflicts:
 *
 *   - `, NAME =` is looked up here, and the token says which form of value follows.
 *   - A value of no fixed form (JSON, a sharding, `b01f_01io->b01f`) is one RAW token. It ends at the first
 *     space, comma or closing bracket that lies outside its own brackets and strings.
 *   - What `constant(` encloses is one LITERAL token, which is read with the shape at hand.
 *
 * Tokens carry no values beyond their span in the caller's text, which is never written to. */

%top{
#include "frontend/hlo/parser.h"
#include "grammar.h"
}

%option reentrant bison-bridge bison-locations extra-type="Parser *" prefix="hlo_"
%option never-interactive 8bit full nodefault warn nounistd
%option noyywrap noinput nounput noyyalloc noyyrealloc noyyfree

%{
#define YYSTYPE HLO_STYPE
#define YYLTYPE HLO_LTYPE
#define YY_INPUT(buffer, result, size) ((result) = 0) /* the one buffer holds the whole text */
#define YY_DECL static int scan(YYSTYPE *yylval_param, YYLTYPE *yylloc_param, yyscan_t yyscanner)
#define YY_FATAL_ERROR(message) ((void)yy_fatal_error, fail(internal_error("the scanner: %s", message)))
#define YY_USER_ACTION                                                                                       \
    yylloc->start = p->text.start + (yytext - p->buffer);                                                    \
    yylloc->end = yylloc->start + yyleng;
#define KEEP(count)                                                                                          \
    do {                                                                                                     \
        yyless(count);                                                                                       \
        yylloc->end = yylloc->start + yyleng;                                                                \
    } while (0)

/* A computation's brace, a layout within a tuple and so on lie around the nesting that input chooses. */
enum { MAX_DEPTH = MAX_NESTING + 8 };

static int key_token(int key) {
    static const int by_form[] = {
        [FORM_INT] = INT_KEY,          [FORM_BOOL] = RAW_KEY,     [FORM_REAL] = RAW_KEY,
        [FORM_INTS] = INTS_KEY,        [FORM_SLICE] = SLICE_KEY,  [FORM_PADDING] = RAW_KEY,
        [FORM_WORD] = RAW_KEY,         [FORM_STRING] = STRING_KEY, [FORM_RAW] = RAW_KEY,
        [FORM_WINDOW] = WINDOW_KEY,    [FORM_DIM_LABELS] = RAW_KEY, [FORM_LAYOUT] = LAYOUT_KEY,
        [FORM_COMPUTATION] = CALLEE_KEY, [FORM_COMPUTATIONS] = CALLEES_KEY,
    };
    switch (key) {
    case KEY_TRUE_COMPUTATION:
    case KEY_FALSE_COMPUTATION: return CALLEE_KEY;
    case KEY_CONTROL_PREDECESSORS: return OPERANDS_KEY;
    case KEY_ENTRY_LAYOUT: return SIGNATURE_KEY;
    case KEY_ALIASES: return ALIASES_KEY;
    case KEY_IGNORED:
    case KEY_HEADER: return RAW_KEY;
    default: return by_form[attr_form((AttrId)key)];
    }
}

static void open_value(Parser *p, Span where) {
    p->opening = where;
    p->inner_depth = 0;
    p->raw.length = 0;
}

static const char *close_value(Parser *p, Span *where) {
    *where = (Span){p->opening.start, where->start};
    if (!p->raw.length) reject(p, *where, "expected a value");
    return arena_substring(p->scratch, p->raw.chars, p->raw.length);
}

static void add_space(Parser *p) {
    if (p->raw.length && p->raw.chars[p->raw.length - 1] != ' ') text_add(&p->raw, " ");
}
%}

%x BEFORE_VALUE IN_VALUE IN_EXPRESSION IN_LITERAL

SPACE    [ \t\r\n\f\v]
COMMENT  "//"[^\r\n]*|"/*"([^*]|"*"+[^*/])*"*"+"/"
BLANK    {SPACE}+|{COMMENT}
NAME     [A-Za-z_][A-Za-z0-9_.-]*
INTEGER  -?[0-9]+
STRING   \"([^"\\\n]|\\.)*\"

%%
    Parser *p = yyextra;

<INITIAL,BEFORE_VALUE>{BLANK}
<*>"/*"          reject(p, *yylloc, "this comment is never closed");

"HloModule"      return HLO_MODULE;
"ENTRY"          return ENTRY;
"ROOT"           return ROOT;
"FileNames"|"FunctionNames"|"FileLocations"|"StackFrames" return p->depth ? NAME : TABLE;
"->"             return ARROW;
{INTEGER}        return INTEGER;
{INTEGER}([x_]{INTEGER})+ return PATTERN;
{STRING}         return STRING;
{NAME}           return NAME;
"%"[A-Za-z0-9_.-]+ { yylloc->start++; return NAME; }

{NAME}{SPACE}*"=" {
    int length = (int)strcspn(yytext, " \t\r\n\f\v=");
    if (p->previous_token != ',') {
        KEEP(length);
        return NAME;
    }
    yylloc->end = yylloc->start + length;
    yylval->key = find_key(p, *yylloc, !p->depth);
    int token = key_token(yylval->key);
    if (token == RAW_KEY) BEGIN(BEFORE_VALUE);
    return token;
}

"constant"{SPACE}*"(" {
    if (!p->depth) {
        KEEP(8);
        return NAME;
    }
    open_value(p, (Span){yylloc->end - 1, yylloc->end});
    BEGIN(IN_LITERAL);
}

"X(" {
    if (p->previous_token != ':' && p->previous_token != ')' && p->previous_token != EXPRESSION) {
        KEEP(1);
        return NAME;
    }
    open_value(p, *yylloc);
    BEGIN(IN_EXPRESSION);
}

[({\[] {
    if (++p->depth > MAX_DEPTH) reject(p, *yylloc, "brackets may nest %d deep at most", MAX_NESTING);
    return *yytext;
}
[)}\]]           { p->depth -= p->depth > 0; return *yytext; }
[,:=*]           return *yytext;
"<="|"?"         {
    reject(p, *yylloc, "dynamic shapes are not supported; export the program for concrete sizes");
}
<INITIAL,IN_VALUE>\" reject(p, *yylloc, "this string is never closed");
[!-~]            reject(p, *yylloc, "stray '%c'", *yytext);
.                reject(p, *yylloc, "stray byte 0x%02x", (unsigned char)*yytext);
<INITIAL,BEFORE_VALUE><<EOF>> {
    *yylloc = (Span){p->text.end, p->text.end};
    return HLO_EOF;
}

<BEFORE_VALUE>. {
    KEEP(0);
    open_value(p, *yylloc);
    BEGIN(IN_VALUE);
}

<IN_VALUE>{
[({\[]           { p->inner_depth++; text_add(&p->raw, yytext); }
[,)}\]]|{BLANK} {
    if (!p->inner_depth) {
        KEEP(0);
        BEGIN(INITIAL);
        yylval->text = close_value(p, yylloc);
        return RAW;
    }
    if (strchr(")}]", *yytext)) p->inner_depth--;
    if (strchr(",)}]", *yytext)) text_add(&p->raw, yytext);
    else add_space(p);
}
"mesh["[^{\n]*"{"[^}\n]*"}" { /* replica groups, which hold spaces and commas */
    text_append(&p->raw, yytext, (size_t)yyleng);
}
{STRING}|[A-Za-z0-9_]+|. text_append(&p->raw, yytext, (size_t)yyleng);
<<EOF>> {
    if (p->inner_depth) reject(p, p->opening, "this value is never closed");
    *yylloc = (Span){p->text.end, p->text.end};
    BEGIN(INITIAL);
    yylval->text = close_value(p, yylloc);
    return RAW;
}
}

<IN_EXPRESSION>{
{BLANK}          add_space(p);
. {
    p->inner_depth += (*yytext == '(') - (*yytext == ')');
    if (p->inner_depth < 0) {
        BEGIN(INITIAL);
        yylval->text = close_value(p, yylloc);
        return EXPRESSION;
    }
    text_append(&p->raw, yytext, 1);
}
}

<IN_LITERAL>{
[^()/]+|{COMMENT}|"/"
"("              p->inner_depth++;
")" {
    if (!p->inner_depth--) {
        BEGIN(INITIAL);
        *yylloc = (Span){p->opening.end, yylloc->start};
        return LITERAL;
    }
}
}

<IN_EXPRESSION,IN_LITERAL><<EOF>> reject(p, p->opening, "this parenthesis is never closed");

%%

void *yyalloc(yy_size_t size, yyscan_t scanner) {
    return arena_alloc(yyget_extra(scanner)->scratch, size, 1);
}

/* Only a buffer that is refilled, or a stack of buffers, would grow. */
void *yyrealloc(void *old, yy_size_t size, yyscan_t scanner) {
    (void)old, (void)size, (void)scanner;
    fail(internal_error("the scanner's buffer cannot grow"));
}

void yyfree(void *memory, yyscan_t scanner) {
    (void)memory, (void)scanner;
}

void *scanner_create(Parser *p) {
    size_t length = span_length(p->text);
    char *buffer = arena_alloc(p->scratch, length + 2, 1); /* flex wants two NULs at the end */
    p->buffer = memcpy(buffer, p->text.start, length);
    yyscan_t scanner;
    ENSURE(yylex_init_extra(p, &scanner) == 0);
    yy_scan_buffer(buffer, length + 2, scanner);
    return scanner;
}

int scanner_next(YYSTYPE *value, YYLTYPE *span, void *scanner) {
    Parser *p = yyget_extra(scanner);
    return p->previous_token = scan(value, span, scanner);
}
