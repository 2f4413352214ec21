// Valid as CUDA C and, with __device__ defined away, as C++. Each function fills `out`.
struct Vec {
    float x = 1, y{2};
    int marks[2];
    static const int SIZE = 2;
    typedef float value_type;
    Vec() = default;
    __device__ Vec(float x, float y) : x(x), y(y), marks{7, 8} {}
    __device__ Vec(float both) : Vec(both, both) { if (both > 99) return; y += 0.5f; }
    __device__ float dot(const Vec& other) const { return x * other.x + y * other.y; }
    __device__ float squared() const { return dot(*this); }
    __device__ float operator[](int k) const { return k ? y : x; }
    __device__ float& operator[](int k) { if (k) return y; return x; }
    __device__ Vec& operator+=(Vec other) { x += other.x; this->y += other.y; return *this; }
    __device__ Vec operator-() const { return {-x, -y}; }
    __device__ Vec operator++(int) { Vec old = *this; x++; return old; }
    __device__ static Vec unit() { return Vec(0, 1); }
    __device__ friend Vec operator*(float k, Vec v) { return Vec(k * v.x, k * v.y); }
};
class Counter {
    int count = 10;
public:
    __device__ int operator()(int step = 1) { return count += step; }
    __device__ void operator=(int now) { count = 2 * now; }
};
struct Holder { Vec inner; int tag = 4; Counter counters[2]; };
struct Wave { complex<float> z; int k; };

template <class T, int N = 2> struct Row {
    T items[N];
    using value_type = T;
    __device__ T sum() const { T s = 0; for (int k = 0; k < N; k++) s += items[k]; return s; }
    template <class U> __device__ U first() { return U(items[0]); }
};
template struct Row<int>;
template <class T> struct Wide { typedef T type; static constexpr int code = 1; };
template <> struct Wide<char> { typedef int type; static constexpr int code = 2; };
template <class T, int N> __device__ int length(const Row<T, N>&) { return N * sizeof(T); }
template <class T> __device__ typename Wide<T>::type doubled(T x) { return x + x; }
template <class T> __device__ int which(T) { return 1; }
template <class T> __device__ int which(T*) { return 2; }
template <> __device__ int which<float>(float) { return 3; }
template <int N> __device__ int factorial() { return N * factorial<N - 1>(); }
template <> __device__ int factorial<0>() { return 1; }
template <class T> __device__ auto halved(T x) -> decltype(x / 2) { return x / 2; }
template <class T> __device__ float first_of(T x) {
    if constexpr (is_same<T, Vec>::value) return x.x;
    else { return x; }
}

enum class Axis : unsigned char { X = 200, Y };
enum Left { L = 1 };
enum Right { R = 1 };
__device__ int side(Left) { return 1; }
__device__ int side(Right) { return 2; }
__device__ int side(int) { return 3; }
__device__ int operator+(Left a, Left b) { return 50; }
__device__ bool operator<(complex<float> a, complex<float> b) { return a.imag() < b.imag(); }

__device__ void members(float* out, int n) {
    Vec a, b(n, 4), c = 2.f, many[2];
    out[0] = a.dot(b) + Vec(1, n).squared(); out[1] = c.y + c.marks[1] + many[1].y;
    a[1] = 9; a += b; (a += 1.f) += -c; out[2] = a[0]; out[3] = a[1];
    out[4] = (2 * Vec::unit()).y + Vec::SIZE + a.SIZE; out[5] = (b++).x; out[6] = b.x;
    Counter next; next(); out[7] = next(n); next = n; out[8] = next();
    Vec* stored = (Vec*)out; Vec::value_type seen = stored->dot(a); out[9] = seen;
}
__device__ void initializers(float* out, int n) {
    Holder h, g = {{5, 6}}; out[0] = h.inner.y + h.tag + h.counters[1](); out[1] = g.inner.x + g.tag;
    int flat[2][2] = {1, 2, n}; out[2] = flat[1][0] + flat[1][1];
    Wave w{}, pair[] = {{{1, 2}, 3}, {4.f}}; out[3] = w.z.imag() + pair[0].z.imag() + pair[1].k;
    Row<Row<int>> nested = {1, 2, 3, n}; out[4] = nested.items[1].sum() + sizeof nested;
    const int cut[] = {(int)2.5f, 1}; static const int kept[] = {(int)3.5f}; out[5] = *cut + *kept;
}
__device__ void generics(float* out, int n) {
    Row<float, 3> row = {{1.5f, 2, 3}}; out[0] = row.sum() + row.first<int>(); out[1] = length(row);
    out[2] = doubled((char)100) + Wide<char>::code * 1000 + Wide<int>::code;
    out[3] = which(n) * 100 + which(out) * 10 + which(1.f); out[4] = factorial<5>();
    out[5] = halved(n) + halved(3.f); out[6] = first_of(Vec(n, 0)) + first_of(n);
}
__device__ void enums(float* out, int n) {
    out[0] = (int)Axis::Y + sizeof(Axis); out[1] = side(L) * 100 + side(R) * 10 + side(R + R);
    out[2] = L + L; out[3] = complex<float>(9, 1) < complex<float>(0, n);
}
#define SAME(x) x
enum Flags { LOW = 1, HIGH = 0x80000000 };
template <class T> __device__ T added(T a, T b) { return a + b; }
__device__ float added(float a, float b) { return a + b; }
__device__ int stepped(int, int by = 2);
__device__ int stepped(float x) { return 0; }
__device__ int stepped(int x, int step) { return x + step; }
__device__ void oddities(float* out, int n) {
#define n (n + 1)
    out[0] = SAME(n);
#undef n
#define max(a, b) ((a) > (b) ? (a) : (b))
#if INT_MAX > 40000
    out[1] = max(FLT_MAX, 1) / FLT_MAX + UCHAR_MAX + SHRT_MIN + (LLONG_MIN < INT_MIN);
#endif
#undef max
    out[2] = ldexp(1, -n); out[3] = fmax(numeric_limits<float>::infinity(), n) > 1;
    volatile float* flag = out + 4; *flag = n; *flag += 1;
    short bits = 3; bits <<= n; bits >>= 1; out[5] = bits; out[6] = -64 >> n;
    float one = 1; out[7] = (int&)one >> 20; Flags flags = HIGH; out[8] = flags > 0 and not false;
    out[9] = added(n, 0.5f); out[10] = stepped(n);
}
