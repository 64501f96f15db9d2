/* The implementation in a file of its own, with a private stb. libdarknet and the darknet command are built on it. */
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#include "stb_image.h"
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include "stb_image_write.h"
#define DARKNET_IMPLEMENTATION
#include "darknet.h"
