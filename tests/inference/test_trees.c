/* Trees of classes, in [softmax] and [region]. The layers' inputs are the biases of a layer without weights. */
#include "../support/files.h"
#include "../support/training.h"

#include <math.h>

enum { ANIMAL, THING, CAT, DOG, BIRD, CUP, PEN, TABBY, SIAMESE, CLASSES };

static const char tree[] = "animal -1\nthing -1\ncat 0\ndog 0\nbird 0\ntea cup 1\npen 1\ntabby 2\nsiamese 2\n";
static const int parents[CLASSES] = {-1, -1, ANIMAL, ANIMAL, ANIMAL, THING, THING, CAT, CAT};
static const float inputs[CLASSES] = {2, 0, 1, .2f, -1, 5, 3, -.2f, .3f};

static float share(int id)
{
    float sum = 0;
    for (int i = 0; i < CLASSES; i++)
        sum += parents[i] == parents[id] ? expf(inputs[i]) : 0;
    return expf(inputs[id]) / sum;
}

static float chance(int id)
{
    float product = 1;
    for (; id >= 0; id = parents[id])
        product *= share(id);
    return product;
}

/* The classes follow `before` values of 0. */
static model tree_model(const char *head, int before)
{
    const char *layers = test_text("[conv] filters=%d activation=linear %s tree=%s", before + CLASSES, head,
                                   write_text("classes.tree", tree));
    model m = model_of(training_cfg(1, 1, "", layers), NULL, (size_t)4 * (before + CLASSES));
    memcpy(m.values + before, inputs, sizeof inputs);
    return having_seen(m, 0);
}

static model tree_classifier(void) { return tree_model("[softmax]", 0); }

static model tree_detector(void)
{
    return tree_model("[region] classes=9 anchors=.5,.5 softmax=1 jitter=0 class_scale=2", 5);
}

DEVICE_TEST(siblings_share_a_softmax_and_only_leaves_are_classes)
{
    static const int leaves[] = {SIAMESE, DOG, TABBY, CUP, BIRD, PEN};
    dn_net *net = load(tree_classifier(), device);
    const float *shares = forward(net, (const float[3]){0}, 1);
    dn_image image = noise_image(1, 1, 1);
    dn_class best[CLASSES];
    dn_error error;
    CHECK_OK(dn_classify(net, &image, NULL, best, CLASSES, &error));
    dn_net_free(net);
    for (int i = 0; i < CLASSES; i++) {
        CHECK_NEAR(shares[i], share(i), 1e-5);
        CHECK_NEAR(best[i].score, i < COUNT(leaves) ? chance(leaves[i]) : 0, 1e-5);
        CHECK(i >= COUNT(leaves) || best[i].class_id == leaves[i]);
    }
}

DEVICE_TEST(a_box_gets_the_deepest_class_that_is_likely_enough)
{
    const struct {
        float hierarchy;
        int class_id;
    } cases[] = {{chance(SIAMESE) - .01f, SIAMESE},
                 {chance(SIAMESE) + .01f, CAT},
                 {0, CAT},
                 {chance(CAT) + .01f, ANIMAL},
                 {.99f, ANIMAL}};
    dn_net *net = load(tree_detector(), device);
    dn_image image = noise_image(1, 1, 1);
    for (int i = 0; i < COUNT(cases); i++) {
        dn_detections found;
        dn_error error;
        CHECK_OK(dn_detect(net, &image, &(dn_detect_options){.hierarchy = cases[i].hierarchy}, &found, &error));
        CHECK(found.count == 1 && found.items->class_id == cases[i].class_id);
        CHECK_NEAR(found.items->score, .5, 1e-6);
    }
    dn_net_free(net);
}

DEVICE_TEST(only_the_siblings_on_the_way_to_the_true_class_learn)
{
    static const int truths[] = {THING, DOG, TABBY};
    for (int i = 0; i < COUNT(truths); i++) {
        float deltas[CLASSES] = {0}, scaled[CLASSES] = {0}, loss;
        for (int id = truths[i]; id >= 0; id = parents[id])
            for (int k = 0; k < CLASSES; k++)
                if (parents[k] == parents[id])
                    scaled[k] = 2 * (deltas[k] = (float)(k == id) - share(k));
        dn_dataset *dataset = dataset_of(noise_image(1, 1, 1), &(dn_label){{.5f, .5f, 1, 1}, truths[i]}, 1);
        check_values("softmax", first_change(device, tree_classifier(), dataset, &loss).values, deltas, CLASSES, 1e-4);
        CHECK_NEAR(loss, -logf(chance(truths[i])), 1e-4);
        model masked = tree_classifier();
        masked.cfg = test_text("%s[cost]\ntype=masked\n", masked.cfg);
        check_values("masked cost", first_change(device, masked, dataset, NULL).values, scaled, CLASSES, 1e-4);
        check_values("region", first_change(device, tree_detector(), dataset, NULL).values + 5, scaled, CLASSES, 1e-4);
        dn_dataset_free(dataset);
    }
}

static dn_error error_in(const char *layers) /* they start in line 5 */
{
    return load_error(write_text("my.cfg", cfg_of(1, 1, CLASSES, "%s", layers)), NULL);
}

static dn_error tree_error(const char *text)
{
    return error_in(test_text("[softmax] tree=%s", write_text("bad.tree", text)));
}

TEST(a_tree_is_read_in_any_form_and_found_beside_its_cfg)
{
    for (int form = 0; form < TEXT_FORMS; form++)
        CHECK(!error_in(test_text("[softmax] tree=%s", write_in_form("form.tree", tree, form))).status);
    make_folders("trees/");
    write_text("trees/beside.tree", tree);
    CHECK(
        !load_error(write_text("trees/my.cfg", cfg_of(1, 1, CLASSES, "[softmax] tree=data/beside.tree")), NULL).status);
}

TEST(a_bad_tree_is_named_with_its_line)
{
    static const char *const lines[] = {"dog", "dog 3", "dog 8", "dog -2", "dog 0.5", "dog animal", "dog 1e99", "0"};
    for (int i = 0; i < COUNT(lines); i++)
        CHECK_ERROR(tree_error(replaced(tree, "dog 0", lines[i])), DN_ERROR_FORMAT, "bad.tree:4:", "parent");
    CHECK_ERROR(tree_error(replaced(tree, "siamese 2\n", "")), DN_ERROR_FORMAT, "my.cfg:6:", "8 classes", "9");
    CHECK_ERROR(tree_error("\n"), DN_ERROR_FORMAT, "my.cfg:6:", "tree");
    CHECK_ERROR(error_in("[softmax] tree=absent.tree"), DN_ERROR_FILE, "my.cfg:6:", "absent.tree");
    CHECK_ERROR(error_in(test_text("[region] classes=4 anchors=1,1 tree=%s", write_text("classes.tree", tree))),
                DN_ERROR_FORMAT, "my.cfg:8:", "9 classes");
}
