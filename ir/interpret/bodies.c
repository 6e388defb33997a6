/* Ops that apply a computation to scalars: map, the reductions and the sorts. */
#include "ir/build.h"
#include "ir/interpret/step.h"

static Frame *body_of(const Step *step, AttrId id) {
    return step_frame(step, attr_callee(step->instr, id));
}

void eval_map(const Step *step) {
    Frame *body = body_of(step, ATTR_TO_APPLY);
    char **arguments = TEMPORARY(step, char *, step->in_count);
    for (int64_t i = 0; i < step->out->count; i++) {
        for (int k = 0; k < step->in_count; k++) arguments[k] = element_at(&step->in[k], i);
        frame_apply(body, arguments, (char *[]){element_at(step->out, i)});
    }
}

/* A running reduction of N inputs, whose inits follow them among the operands. A plain sum of floats is kept
 * wide and rounded once, so that it is a fair reference for a sum in any order. */
typedef struct Fold {
    const Step *step;
    Frame *body;      /* NULL for a plain sum */
    char **arguments; /* N accumulators, then N elements */
    Complex sum;
} Fold;

static Fold fold_create(const Step *step) {
    const Computation *body = attr_callee(step->instr, ATTR_TO_APPLY);
    bool is_sum = reducer_op(body) == OP_ADD && type_is_float(type_component(step->out->shape->type));
    Fold fold = {step, is_sum ? NULL : step_frame(step, body), TEMPORARY(step, char *, step->in_count)};
    for (int k = 0; k < step->out_count; k++) fold.arguments[k] = step_temporary(step, 1, MAX_ELEMENT_BYTES);
    return fold;
}

static void fold_start(Fold *fold) {
    const Array *inits = fold->step->in + fold->step->out_count;
    for (int k = 0; k < fold->step->out_count; k++) memcpy(fold->arguments[k], inits[k].data, inits[k].width);
    if (!fold->body) fold->sum = complex_load(inits->shape->type, inits->data);
}

static void fold_add(Fold *fold, int64_t position) {
    const Step *step = fold->step;
    for (int k = 0; k < step->out_count; k++)
        fold->arguments[step->out_count + k] = element_at(&step->in[k], position);
    if (fold->body)
        frame_apply(fold->body, fold->arguments, fold->arguments);
    else
        fold->sum += complex_load(step->in->shape->type, fold->arguments[1]);
}

static void fold_store(const Fold *fold, int64_t position) {
    const Array *out = fold->step->out;
    if (!fold->body) complex_store(out->shape->type, fold->arguments[0], fold->sum);
    for (int k = 0; k < fold->step->out_count; k++)
        memcpy(element_at(&out[k], position), fold->arguments[k], out[k].width);
}

void eval_reduce(const Step *step) {
    Ints dimensions = attr_ints(step->instr, ATTR_DIMENSIONS);
    int64_t sorted[MAX_RANK];
    for (int d = 0, count = 0; d < step->in->shape->rank; d++)
        if (ints_find(dimensions, d) >= 0) sorted[count++] = d;
    Positions kept = positions_across(step, step->in->shape, dimensions);
    Positions reduced = positions_along(step, step->in->shape, (Ints){dimensions.count, sorted});
    Fold fold = fold_create(step);
    for (int64_t i = 0; i < kept.count; i++) {
        fold_start(&fold);
        for (int64_t j = 0; j < reduced.count; j++) fold_add(&fold, kept.at[i] + reduced.at[j]);
        fold_store(&fold, i);
    }
}

void eval_reduce_range(const Step *step) {
    int64_t count = step->out_count, length = step->in->shape->dims[0], width = step->in->count / length;
    const Array *bases = step->in + count, *starts = bases + count, *ends = starts + 1;
    Frame *body = body_of(step, ATTR_TO_APPLY);
    char **arguments = TEMPORARY(step, char *, 2 * count);
    for (int64_t i = 0; i < step->out->count; i++) {
        for (int k = 0; k < count; k++) {
            copy_element(&step->out[k], i, &bases[k], i);
            arguments[k] = element_at(&step->out[k], i);
        }
        int64_t end = min64(index_at(ends, i / width), length);
        for (int64_t row = max64(index_at(starts, i / width), 0); row < end; row++) {
            for (int k = 0; k < count; k++)
                arguments[count + k] = element_at(&step->in[k], row * width + i % width);
            frame_apply(body, arguments, arguments);
        }
    }
}

void eval_prefix(const Step *step) {
    Ints dimensions = attr_ints(step->instr, ATTR_DIMENSIONS);
    Positions rows = positions_across(step, step->in->shape, dimensions);
    Positions row = positions_along(step, step->in->shape, dimensions);
    bool backward = attr_int(step->instr, ATTR_IS_REVERSE, 0);
    Fold fold = fold_create(step);
    for (int64_t i = 0; i < rows.count; i++) {
        fold_start(&fold);
        for (int64_t j = 0; j < row.count; j++) {
            int64_t position = rows.at[i] + row.at[backward ? row.count - 1 - j : j];
            fold_add(&fold, position);
            fold_store(&fold, position);
        }
    }
}

/* The positions in `x` under the window at `at`, in row-major order and without the padding. `under` has room
 * for all of `x`. Returns their number. */
static int64_t window_positions(const Shape *x, Window window, const int64_t *at, int64_t *under) {
    int64_t count = shape_elements(x) > 0, stride = 1;
    under[0] = 0;
    for (int d = x->rank; count > 0 && d-- > 0; stride *= x->dims[d]) {
        int64_t filled = 0, previous = 0;
        for (int64_t tap = 0; tap < window.dims[d].size; tap++) {
            int64_t source = window_source(&window.dims[d], x->dims[d], at[d], tap);
            if (source < 0) continue;
            const int64_t *block = under + max64(filled - count, 0);
            for (int64_t i = 0; i < count; i++) under[filled + i] = block[i] + (source - previous) * stride;
            filled += count;
            previous = source;
        }
        count = filled;
    }
    return count;
}

void eval_reduce_window(const Step *step) {
    const Shape *result = step->out->shape;
    int64_t at[MAX_RANK] = {0}, *under = TEMPORARY(step, int64_t, step->in->count + 1);
    Fold fold = fold_create(step);
    for (int64_t i = 0; i < step->out->count; i++, next_coordinate(result->rank, result->dims, at)) {
        int64_t count = window_positions(step->in->shape, attr_window(step->instr), at, under);
        fold_start(&fold);
        for (int64_t j = 0; j < count; j++) fold_add(&fold, under[j]);
        fold_store(&fold, i);
    }
}

void eval_select_and_scatter(const Step *step) {
    const Array *x = &step->in[0], *source = &step->in[1];
    Frame *select = body_of(step, ATTR_SELECT), *scatter = body_of(step, ATTR_SCATTER);
    int64_t at[MAX_RANK] = {0}, *under = TEMPORARY(step, int64_t, x->count + 1);
    for (int64_t i = 0; i < step->out->count; i++) copy_element(step->out, i, &step->in[2], 0);
    for (int64_t i = 0; i < source->count;
         i++, next_coordinate(source->shape->rank, source->shape->dims, at)) {
        int64_t count = window_positions(x->shape, attr_window(step->instr), at, under), chosen = under[0];
        if (count == 0) continue;
        for (int64_t j = 1; j < count; j++) {
            char keep;
            frame_apply(select, (char *[]){element_at(x, chosen), element_at(x, under[j])},
                        (char *[]){&keep});
            if (!keep) chosen = under[j];
        }
        char *arguments[] = {element_at(step->out, chosen), element_at(source, i)};
        frame_apply(scatter, arguments, arguments);
    }
}

/* Sorting. */

typedef struct Order {
    const Step *step;
    Frame *comparator; /* NULL: topk's total order */
    char **arguments;
    bool largest;
} Order;

static bool precedes(const Order *order, int64_t a, int64_t b) {
    const Array *in = order->step->in;
    if (!order->comparator) {
        int sign = total_order(in->shape->type, element_at(in, a), element_at(in, b));
        return order->largest ? sign > 0 : sign < 0;
    }
    for (int64_t k = 0; k < order->step->in_count; k++) {
        order->arguments[2 * k] = element_at(&in[k], a);
        order->arguments[2 * k + 1] = element_at(&in[k], b);
    }
    char result;
    frame_apply(order->comparator, order->arguments, (char *[]){&result});
    return result;
}

/* A stable merge sort of the positions first + row.at[i]. `room` holds twice the row, and the result. */
static const int64_t *sorted_positions(const Order *order, int64_t first, Positions row, int64_t *room) {
    int64_t *from = room, *to = room + row.count;
    for (int64_t i = 0; i < row.count; i++) from[i] = first + row.at[i];
    for (int64_t run = 1; run < row.count; run *= 2) {
        for (int64_t start = 0; start < row.count; start += 2 * run) {
            int64_t middle = min64(start + run, row.count), end = min64(middle + run, row.count);
            for (int64_t i = start, left = start, right = middle; i < end; i++) {
                bool take_right = left == middle || (right < end && precedes(order, from[right], from[left]));
                to[i] = from[take_right ? right++ : left++];
            }
        }
        int64_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

void eval_sort(const Step *step) {
    Ints dimensions = attr_ints(step->instr, ATTR_DIMENSIONS);
    Positions rows = positions_across(step, step->in->shape, dimensions);
    Positions row = positions_along(step, step->in->shape, dimensions);
    Order order = {step, body_of(step, ATTR_TO_APPLY), TEMPORARY(step, char *, 2 * (int64_t)step->in_count)};
    int64_t *room = TEMPORARY(step, int64_t, 2 * row.count);
    int64_t stretch = attr_int(step->instr, ATTR_STRETCH, row.count);
    for (int64_t i = 0; i < rows.count; i++) {
        for (int64_t first = 0; first < row.count; first += stretch) {
            Positions part = {min64(stretch, row.count - first), row.at + first};
            const int64_t *sorted = sorted_positions(&order, rows.at[i], part, room);
            for (int k = 0; k < step->in_count; k++)
                for (int64_t j = 0; j < part.count; j++)
                    copy_element(&step->out[k], rows.at[i] + part.at[j], &step->in[k], sorted[j]);
        }
    }
}

/* It counts for itself, so a broken promise shows as a difference from the kernels. */
void eval_distribute(const Step *step) {
    const unsigned char *digits = (const unsigned char *)step->in[step->out_count].data;
    for (int64_t first = 0, length = step->in->shape->dims[1]; first < step->in->count; first += length) {
        int64_t next[RADIX + 1] = {first};
        for (int64_t i = first; i < first + length; i++) next[digits[i] + 1]++;
        for (int digit = 0; digit < RADIX; digit++) next[digit + 1] += next[digit];
        for (int64_t i = first; i < first + length; i++) {
            for (int k = 0; k < step->out_count; k++)
                copy_element(&step->out[k], next[digits[i]], &step->in[k], i);
            next[digits[i]]++;
        }
    }
}

void eval_topk(const Step *step) {
    int last = step->in->shape->rank - 1;
    Positions rows = positions_across(step, step->in->shape, INTS(last));
    Positions row = positions_along(step, step->in->shape, INTS(last));
    Order order = {step, .largest = attr_int(step->instr, ATTR_LARGEST, 1)};
    int64_t k = step->out->shape->dims[last], *room = TEMPORARY(step, int64_t, 2 * row.count);
    for (int64_t i = 0; i < rows.count; i++) {
        const int64_t *sorted = sorted_positions(&order, rows.at[i], row, room);
        for (int64_t j = 0; j < k; j++) {
            copy_element(&step->out[0], i * k + j, step->in, sorted[j]);
            element_from_int(step->out[1].shape->type, element_at(&step->out[1], i * k + j),
                             sorted[j] - rows.at[i]);
        }
    }
}
