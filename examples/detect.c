/* detect CFG WEIGHTS IMAGE, or MODEL.onnx IMAGE, prints a line for each object. Build it with: cc -O2 detect.c -lm */
#define STB_IMAGE_IMPLEMENTATION
#include "stb_image.h"
#define DARKNET_IMPLEMENTATION
#include "darknet.h"

int main(int argc, char **argv)
{
    dn_net *net = NULL;
    static dn_image image;
    static dn_detections found;
    dn_error error = {DN_OK, "usage: detect CFG WEIGHTS IMAGE, or detect MODEL.onnx IMAGE"};
    int failed = argc < 3 || argc > 4 || dn_net_load(&net, argv[1], argc == 4 ? argv[2] : NULL, NULL, &error) ||
                 dn_image_load(&image, argv[argc - 1], NULL, &error) || dn_detect(net, &image, NULL, &found, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);

    for (int i = 0; i < found.count; i++) {
        dn_detection d = found.items[i];
        double width = image.width, height = image.height;
        printf("class %d: %.0f%%, centre %.0f, %.0f, size %.0f x %.0f\n", d.class_id, d.score * 100, d.box.x * width,
               d.box.y * height, d.box.width * width, d.box.height * height);
    }
    dn_image_free(&image);
    dn_net_free(net);
    return failed;
}
